"""Copy a file with predictions beside its rows.

The file is gone through twice over, side by side. The ordinary reader gives the values, which are
thus those that a fit would see; and the cells are copied as they stand, without being given types.
"""
