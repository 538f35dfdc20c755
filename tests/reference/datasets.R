# Writes the tables in src/linkfit/datasets/tables that come from R's packages, and
# datasets.json: what R knows of each. Run from the project's root.
data(api, package = "survey")

iris <- datasets::iris
names(iris) <- tolower(chartr(".", "_", names(iris)))

lung <- survival::lung[c("time", "status", "age", "sex", "ph.ecog", "wt.loss")]
lung$status <- lung$status - 1 # survival codes censored as 1 and dead as 2

tables <- list(
  airquality = list("datasets", datasets::airquality),
  apistrat = list("survey", apistrat[c(
    "api00", "api99", "ell", "meals", "mobility", "sch.wide", "stype", "dnum", "pw", "fpc"
  )]),
  bioChemists = list("pscl", pscl::bioChemists),
  birthwt = list("MASS", MASS::birthwt),
  housing = list("MASS", MASS::housing),
  Insurance = list("MASS", MASS::Insurance),
  iris = list("datasets", iris),
  lung = list("survival", lung),
  mcycle = list("MASS", MASS::mcycle),
  menarche = list("MASS", MASS::menarche),
  quine = list("MASS", MASS::quine),
  warpbreaks = list("datasets", datasets::warpbreaks)
)

describe <- function(name) {
  package <- tables[[name]][[1]]
  table <- tables[[name]][[2]]
  path <- file.path("src/linkfit/datasets/tables", paste0(name, ".csv"))
  write.csv(table, path, row.names = FALSE, quote = FALSE, na = "")
  list(
    package = package,
    licence = packageDescription(package)$License,
    rows = nrow(table),
    columns = names(table),
    sums = lapply(Filter(is.numeric, table), sum, na.rm = TRUE),
    levels = lapply(Filter(is.factor, table), levels),
    ordered = I(names(Filter(is.ordered, table)))
  )
}

jsonlite::write_json(
  sapply(names(tables), describe, simplify = FALSE), "tests/reference/datasets.json",
  auto_unbox = TRUE, digits = NA
)
