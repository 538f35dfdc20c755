# Absorbed effects: fixest's slopes and robust standard errors.
# Run from the project's root: Rscript tests/reference/absorbed.R
suppressMessages({library(fixest); library(jsonlite)})
setFixest_notes(FALSE)
read <- function(name) read.csv(sprintf("tests/data/absorbed/%s.csv", name), na.strings = c("", "NA"))
jobs <- read("jobs")
trade <- read("trade")
wages <- wage ~ tenure + hours | worker + year
flows <- flow ~ rta + tariff | exporter^year + importer^year + pair
linear <- function(...) feols(wages, jobs, fixef.tol = 1e-11, ...)
poisson <- function(...) fepois(flows, trade, fixef.tol = 1e-11, glm.tol = 1e-12, ...)
each_own <- ssc(G.df = "conventional")
fits <- list(
  model = linear(vcov = "iid"),
  robust = linear(vcov = "hetero", weights = ~w),
  nested = linear(cluster = ~worker),
  crossed = linear(cluster = ~firm),
  two_way = linear(cluster = ~ worker + firm, ssc = each_own),
  ppml = poisson(cluster = ~pair)
)
found <- lapply(fits, function(fit) list(coef = unname(coef(fit)), se = as.vector(se(fit)), nobs = nobs(fit)))
found$within_r2 <- unname(r2(fits$model, "wr2"))
write_json(found, "tests/reference/absorbed.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
