# Writes surveys.json, and tests/data/households.csv: a simulated sample in strata and two stages,
# with replicate weights. Run from the project's root.
suppressMessages(library(survey))
set.seed(19)
d <- expand.grid(person = 1:2, home = 1:4, psu = 1:2, region = 1:6)[-1]
d <- d[sample(nrow(d), 90), ]
unit <- 2 * d$region + d$psu
d <- transform(d, psus = 2 + region, homes = 3 + unit %% 5 + 1, w = sample(20:60, 90, TRUE),
               x = round(rnorm(90), 2), job = sample(letters[1:3], 90, TRUE))
d$y <- round(d$x + sin(unit) + rnorm(90), 6) # no ties, which survey ranks in its own way
d$ill <- rbinom(90, 1, plogis(d$x / 2 + sin(unit)))
d$x[c(5, 40)] <- NA
linear <- svydesign(~psu, strata = ~region, weights = ~w, nest = TRUE, data = d)
fay <- weights(as.svrepdesign(linear, "Fay", fay.rho = 0.5), "analysis")
jackknife <- weights(as.svrepdesign(linear, "JKn"), "analysis")
d[paste0("fay", 1:8)] <- round(fay, 6)
d[paste0("jack", 1:12)] <- jackknife
write.csv(d, "tests/data/households.csv", row.names = FALSE)

replicated <- function(prefix, ...) {
  suppressWarnings(svrepdesign(data = d, weights = ~w, repweights = paste0(prefix, "[0-9]+"), ...))
}
designs <- list(
  jk1 = replicated("jack", type = "JK1", scale = 11 / 12),
  jkn = replicated("jack", type = "JKn", scale = 1, rscales = (1:12) / 12),
  fay = replicated("fay", type = "Fay", rho = 0.5),
  brr_mse = replicated("fay", type = "BRR", mse = TRUE),
  bootstrap = replicated("fay", type = "bootstrap", degf = 30),
  sdr = replicated("fay", type = "successive-difference", mse = TRUE),
  stages = svydesign(~ psu + home, strata = ~region, fpc = ~ psus + homes, nest = TRUE, data = d),
  weighted_stages = svydesign(~ psu + home, strata = ~region, fpc = ~ psus + homes, weights = ~w,
                              nest = TRUE, data = d)
)
results <- function(design) {
  fitted <- function(formula, family, rows = design) {
    m <- svyglm(formula, rows, family = family, control = glm.control(1e-14, 100))
    list(estimate = unname(coef(m)), std_error = unname(SE(m)), df_resid = m$df.residual)
  }
  list(
    linear = fitted(y ~ x + job, gaussian()),
    logistic = fitted(ill ~ x, quasibinomial()),
    subset = fitted(y ~ x, gaussian(), subset(design, region > 1 & home > 1)),
    t_test = svyttest(y ~ ill, design)$p.value[[1]],
    ranks = svyranktest(y ~ ill, design)$p.value[[1]],
    counts = svychisq(~ job + ill, design)$p.value[[1]]
  )
}
jsonlite::write_json(lapply(designs, results), "tests/reference/surveys.json", digits = 12,
                     auto_unbox = TRUE, pretty = TRUE)
