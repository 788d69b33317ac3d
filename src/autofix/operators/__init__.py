"""Every kind of edit that the search tries. `table.py` lists them."""
