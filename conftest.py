"""Settings for all tests, the examples in docstrings and in the manual among them."""

import pandas as pd

pd.set_option("display.width", 100, "display.max_columns", None)
