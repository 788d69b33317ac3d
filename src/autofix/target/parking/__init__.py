"""Run a script's set-up once: park copies of the first run, and resume the other trials from them.

| Module | Job |
|---|---|
| `points`, `trainers` | Compile the functions that may train so that they can be left half way |
| `units`, `history` | Know which code has been compiled, and which of it has run |
| `parker`, `hazards` | Choose when to park, and know when a fork would not be a faithful copy |
| `parked` | Wait as a parked copy, and turn a fork of it into a trial |
| `comparing`, `editing`, `activations` | Put edited source in the place of code that is running |
| `belongings`, `threads` | Give a fork its own files and memory, and its threads back |
"""
