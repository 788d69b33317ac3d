"""Turn a fork of the first run into another trial. `launch.parker` makes the forks.

| Module | Job |
|---|---|
| `points`, `trainers` | Compile the functions that may train so that they can be left half way |
| `units`, `history`, `branches` | Know which code has been compiled, and which of it has run |
| `comparing`, `editing`, `activations` | Put edited source in the place of code that is running |
| `belongings`, `threads` | Give a fork its own files and memory, and its threads back |
"""
