# Conditional logistic regression. It also writes the simulated table tests/data/matched.csv.
# Run from the project's root: Rscript tests/reference/conditional.R
suppressMessages({library(survival); library(jsonlite)})
set.seed(1)
set <- rep(1:30, c(rep(1:8, 3), 12, 15, 20, 25, 40, 90))
n <- length(set)
matched <- data.frame(set = sprintf("s%02d", set), x = round(rnorm(n) + set / 10, 2),
                      z = round(runif(n), 2), g = sample(letters[1:3], n, TRUE))
matched$case <- rbinom(n, 1, plogis(rnorm(30)[set] + matched$x - set / 10 + (matched$g == "b")))
matched <- matched[sample(n), ]
write.csv(matched, "tests/data/matched.csv", row.names = FALSE, quote = FALSE)

fit <- function(formula, data) clogit(formula, data, control = coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100))
results <- function(m) list(coef = unname(coef(m)), se = sqrt(diag(unname(vcov(m)))), loglik = m$loglik)
full <- fit(case ~ x + g + strata(set), matched)
ratio <- function(small) 2 * (full$loglik[2] - small$loglik[2])
held <- function(b) ratio(fit(case ~ g + offset(o) + strata(set), transform(matched, o = b * x))) - qchisq(0.95, 1)
exact <- mantelhaen.test(UCBAdmissions, exact = TRUE)

write_json(list(
  infert = results(fit(case ~ spontaneous + induced + strata(stratum), infert)),
  matched = results(full),
  offset = results(fit(case ~ x * g + offset(z) + strata(set), matched)),
  ratios = c(ratio(fit(case ~ g + strata(set), matched)), ratio(fit(case ~ x + strata(set), matched))),
  profile = sapply(c(-1, 1), function(side) uniroot(held, coef(full)[1] + c(0, side), tol = 1e-12)$root),
  admissions = list(rows = as.data.frame(UCBAdmissions), odds_ratio = unname(exact$estimate))
), "tests/reference/conditional.json", digits = 12, auto_unbox = TRUE, dataframe = "columns", pretty = TRUE)
