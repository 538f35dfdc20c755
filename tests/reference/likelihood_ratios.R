# Writes likelihood_ratios.json: tests of coefficients where Wald's fail. Run from the project's root.
tests <- function(y, x, family) {
  deviance <- function(x) suppressWarnings(glm.fit(x, y, family = family,
    control = list(epsilon = 1e-14, maxit = 200)))$deviance
  drops <- sapply(seq_len(ncol(x)), function(j) deviance(x[, -j, drop = FALSE])) - deviance(x)
  pchisq(drops, 1, lower.tail = FALSE)
}
steep <- c(rep(0, 18), 1, 0, rep(1, 20))
group <- rep(0:1, each = 12)
found <- list(
  logit = tests(steep, cbind(1, 0:39), binomial()),
  probit = tests(steep, cbind(1, 0:39), binomial("probit")),
  separated = tests(c(rep(c(0, 1, 0), 4), rep(1, 12)), cbind(1, group), binomial()),
  no_counts = tests(c(rep(c(0, 1, 3), 4), rep(0, 12)), cbind(1, group), poisson())
)
jsonlite::write_json(found, "tests/reference/likelihood_ratios.json", digits = NA, pretty = TRUE)
