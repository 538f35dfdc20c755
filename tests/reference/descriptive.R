# Writes descriptive.json: fitted distributions and tests of groups. Run from the project's root.
table_of <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
birthwt <- table_of("birthwt")
days <- table_of("quine")$Days
ozone <- as.vector(na.omit(table_of("airquality")$Ozone))

fitted_as <- function(x, name, quantile, ...) {
  fit <- suppressWarnings(MASS::fitdistr(x, name, ...))
  list(
    params = I(unname(fit$estimate)), se = I(unname(fit$sd)), loglik = fit$loglik,
    quantiles = do.call(quantile, c(list(ppoints(length(x))), as.list(fit$estimate)))
  )
}
share <- mean(birthwt$ftv) / 6

means <- function(x, g, equal) {
  g <- factor(g)
  squares <- summary(aov(x ~ g))[[1]]
  if (nlevels(g) == 2) {
    test <- t.test(x ~ g, var.equal = equal)
    effect <- -diff(tapply(x, g, mean)) / sqrt(squares[2, "Mean Sq"])
  } else {
    test <- oneway.test(x ~ g, var.equal = equal)
    effect <- squares[1, "Sum Sq"] / sum(squares[, "Sum Sq"])
  }
  unname(c(test$statistic, test$parameter, test$p.value, effect))
}
counts <- function(x, g, correct) {
  test <- chisq.test(x, g, correct = correct)
  v <- sqrt(chisq.test(x, g, correct = FALSE)$statistic / length(x) / (min(dim(test$observed)) - 1))
  unname(c(test$statistic, test$parameter, test$p.value, v))
}

set.seed(1)
shapes <- list(c(2, 2, 12), c(2, 2, 4000), c(2, 3, 20), c(3, 3, 25), c(5, 2, 60), c(4, 4, 30), c(3, 6, 40))
sparse <- lapply(rep(shapes, 2), function(shape) {
  cells <- shape[1] * shape[2]
  matrix(rmultinom(1, shape[3], rexp(cells)), shape[1]) + diag(1, shape[1], shape[2])
})
sparse <- c(sparse, list(
  matrix(c(3, 1, 1, 3), 2), matrix(2, 3, 3), matrix(c(2, 5, 900000, 400000), 2),
  unclass(table(birthwt$ftv, birthwt$low)), unclass(table(birthwt$ptl, birthwt$race))
))
with_p <- function(x) list(counts = unname(x), p_value = fisher.test(x, workspace = 2e7)$p.value)

jsonlite::write_json(
  with(birthwt, list(
    distributions = list(
      normal = fitted_as(ozone, "normal", qnorm), poisson = fitted_as(days, "Poisson", qpois),
      negative_binomial = fitted_as(days, "negative binomial", qnbinom, control = list(reltol = 1e-15)),
      # fitdistr's Hessian is by finite differences, which are too coarse for a rate near 0.
      gamma = fitted_as(ozone / 100, "gamma", qgamma),
      exponential = fitted_as(ozone, "exponential", qexp),
      binomial = list(
        params = I(share), se = I(sqrt(share * (1 - share) / (6 * length(ftv)))),
        loglik = sum(dbinom(ftv, 6, share, log = TRUE)), quantiles = qbinom(ppoints(length(ftv)), 6, share)
      )
    ),
    means = list(
      low = list(welch = means(lwt, low, FALSE), equal = means(lwt, low, TRUE)),
      race = list(welch = means(lwt, race, FALSE), equal = means(lwt, race, TRUE))
    ),
    counts = list(
      low = list(yates = counts(smoke, low, TRUE), plain = counts(smoke, low, FALSE)),
      race = list(yates = counts(smoke, race, TRUE), plain = counts(smoke, race, FALSE))
    ),
    cells = lapply(chisq.test(smoke, race)[c("observed", "expected", "stdres")], unclass),
    exact = lapply(sparse, with_p),
    too_large = with_p(unclass(table(pmin(age %/% 4, 9), race)))
  )),
  "tests/reference/descriptive.json",
  auto_unbox = TRUE, digits = 12
)
