# Writes refits.json: bootstraps by boot and survey, optimism by rms, and fits over split. The first
# two are long runs of random numbers, so tests allow for their own simulation error. Run from the
# project's root.
suppressPackageStartupMessages({
  library(boot)
  library(rms)
  library(survey)
})
set.seed(1)
bundled <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
births <- bundled("birthwt")
quine <- bundled("quine")
schools <- bundled("apistrat")
recovery <- bundled("recovery")
tight <- glm.control(epsilon = 1e-14, maxit = 200)

summarise <- function(draws) {
  list(se = unname(apply(draws, 2, sd)), ends = unname(t(apply(draws, 2, quantile, c(0.025, 0.975)))))
}
x <- model.matrix(~ lwt + smoke, births)
rows <- boot(births$low, function(y, i) coef(glm.fit(x[i, ], y[i], family = binomial())), 10000)
patients <- split(seq_len(nrow(recovery)), recovery$patient)
clusters <- boot(seq_along(patients), function(all, i) {
  own <- unlist(patients[i], use.names = FALSE)
  coef(.lm.fit(cbind(1, recovery$week[own]), recovery$flexion[own]))
}, 10000)
counts <- glm(Days ~ Eth + Sex, poisson, quine, x = TRUE)
parametric <- boot(
  quine$Days, function(y) coef(glm.fit(counts$x, y, start = coef(counts), family = poisson())),
  10000, sim = "parametric", ran.gen = function(y, mean) rpois(length(y), mean), mle = fitted(counts)
)
design <- svydesign(~1, strata = ~stype, weights = ~pw, data = schools)
rescaled <- apply(subbootweights(design$strata[, 1], design$cluster[, 1], 10000, FALSE)$repweights, 2,
  function(w) coef(lm.wfit(cbind(1, schools$ell, schools$meals), schools$api00, w * schools$pw))
)

optimism <- function(fit, names) unclass(validate(fit, B = 2000))[names, c("index.orig", "optimism")]
logistic <- lrm(low ~ age + lwt + smoke + ui + ftv, births, x = TRUE, y = TRUE)
linear <- ols(bwt ~ age + lwt + smoke + ui + ftv, births, x = TRUE, y = TRUE)

by_group <- function(fits) {
  tables <- lapply(fits, function(fit) coef(summary(fit)))
  p <- sapply(tables, function(table) table[, 4])
  adjusted <- function(method) as.vector(t(apply(p, 1, p.adjust, method)))
  list(
    table = unname(do.call(rbind, tables)),
    fdr = adjusted("fdr"), holm = adjusted("holm"), bonferroni = adjusted("bonferroni")
  )
}
over_ages <- function(fit) by_group(lapply(split(quine, quine$Age), fit))

jsonlite::write_json(
  list(
    rows = summarise(rows$t), clusters = summarise(clusters$t),
    parametric = summarise(parametric$t), survey = unname(apply(rescaled, 1, sd)),
    logistic = unname(optimism(logistic, c("Dxy", "B", "Slope"))),
    linear = unname(optimism(linear, c("R-square", "Slope"))),
    poisson = over_ages(function(d) glm(Days ~ Eth + Sex, poisson, d, control = tight)),
    quasipoisson = over_ages(function(d) glm(Days ~ Eth + Sex, quasipoisson, d, control = tight)),
    negative_binomial = over_ages(function(d) {
      MASS::glm.nb(Days ~ Eth + Sex, d, control = glm.control(1e-12, 200))
    })
  ),
  "tests/reference/refits.json",
  digits = 12
)
