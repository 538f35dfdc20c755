# The order of the manual's pages. The build fails on a page that is not listed.
root: README
subtrees:
  - caption: Guides
    entries:
      - file: docs/guides/family-and-link
      - file: docs/guides/logistic
      - file: docs/guides/counts
      - file: docs/guides/risks-and-surveys
      - file: docs/guides/trial
      - file: docs/guides/repeated-measures
      - file: docs/guides/grouped-counts
      - file: docs/guides/bayes
      - file: docs/from-r
      - file: docs/from-statsmodels
  - caption: Data
    entries:
      - file: docs/data
      - file: docs/describing-data
      - file: docs/missing-data
      - file: docs/surveys
      - file: docs/large-data
  - caption: Fitting
    entries:
      - file: docs/fitting
      - file: docs/families
      - file: docs/formulas
      - file: docs/smooths
      - file: docs/penalised
      - file: docs/bayesian
      - file: docs/hard-models
  - caption: Grouped data
    entries:
      - file: docs/guides/grouped-data
      - file: docs/mixed
      - file: docs/absorbed
      - file: docs/gee
      - file: docs/conditional
      - file: docs/groups
      - file: docs/multilevel
  - caption: Tests and effects
    entries:
      - file: docs/tests
      - file: docs/effects
      - file: docs/robust-errors
      - file: docs/bootstrap
  - caption: Checking a model
    entries:
      - file: docs/diagnostics
      - file: docs/predictive-power
      - file: docs/validation
  - caption: Sharing a model
    entries:
      - file: docs/tables
      - file: docs/plots
      - file: docs/sentences-and-reports
      - file: docs/saving
      - file: docs/scikit-learn
      - file: docs/command-line
  - caption: Reference
    entries:
      - file: docs/reference/fitting
      - file: docs/reference/tools
      - file: docs/reference/results
      - file: docs/reference/presenting
      - file: docs/reference/families
      - file: docs/reference/errors
      - file: docs/reference/file-format
  - caption: Background
    entries:
      - file: docs/limits
      - file: docs/methods
      - file: docs/error-rates
      - file: docs/performance
      - file: docs/architecture
      - file: CHANGELOG
      - file: CONTRIBUTING
