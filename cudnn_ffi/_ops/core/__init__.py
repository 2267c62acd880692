"""The one road that every operation takes.

arguments -> `Problem` (operation.py) -> `Program` for each route -> `Engine` (search.py)
-> launch (dispatch.py)
"""
