"""Missing values: their pattern, their imputation, and a record of what was imputed."""
