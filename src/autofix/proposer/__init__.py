"""Ask an outside command, such as a language model, for a patch."""
