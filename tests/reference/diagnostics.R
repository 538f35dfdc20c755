# R's residuals, influence measures, variance inflation and score tests on bundled tables.
# Run from the project's root: Rscript tests/reference/diagnostics.R
table_of <- function(name) {
  read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")), stringsAsFactors = TRUE)
}
birthwt <- table_of("birthwt")
air <- table_of("airquality")
quine <- table_of("quine")
exact <- glm.control(epsilon = 1e-14, maxit = 100)
# glm keeps the weights of its last step but one, so it is started again from its answer.
fit <- function(formula, family, data) {
  first <- glm(formula, family, data, control = exact)
  glm(formula, family, data, start = coef(first), control = exact)
}

models <- list(
  linear = lm(Ozone ~ Solar.R + Wind + Temp, air, weights = Month),
  logistic = fit(low ~ age + lwt + factor(race), binomial, birthwt),
  probit = fit(cbind(Menarche, Total - Menarche) ~ Age, binomial("probit"), table_of("menarche")),
  rates = fit(Claims ~ factor(District) + offset(log(Holders)), poisson, table_of("Insurance")),
  quasi = fit(Days ~ Eth * Age + Sex, quasipoisson, quine),
  gamma = fit(Ozone ~ Wind + Temp, Gamma, air),
  negative_binomial = MASS::glm.nb(Days ~ Eth + Age, quine, control = glm.control(1e-12, 100))
)

rows <- 2:13
describe <- function(model) {
  measures <- influence.measures(model)$infmat
  kinds <- c("deviance", "pearson", "response", "working")
  several <- length(labels(terms(model))) > 1
  list(
    influence = lapply(
      list(
        hat = measures[, "hat"], cooks_d = measures[, "cook.d"], dffits = measures[, "dffit"],
        cov_ratio = measures[, "cov.r"], standardized = rstandard(model),
        studentized = rstudent(model)
      ),
      function(values) unname(values[rows])
    ),
    dfbetas = unname(dfbetas(model)[rows, ]),
    residuals = sapply(kinds, function(kind) unname(residuals(model, kind)[rows]), simplify = FALSE),
    gvif = if (several) unname(as.matrix(suppressMessages(car::vif(model)))[, 1]) else 1
  )
}

housing <- table_of("housing")
housing$Sat <- ordered(housing$Sat, c("Low", "Medium", "High"))
ordinal <- MASS::polr(Sat ~ Infl + Type + Cont, housing, Freq, Hess = TRUE, control = list(reltol = 1e-15))
times <- survival::survreg(survival::Surv(time, status) ~ age + sex, table_of("lung"), dist = "exponential")
design <- survey::svydesign(~1, strata = ~stype, weights = ~pw, data = table_of("apistrat"))
sampled <- survey::svyglm(api00 ~ ell + meals, design)
straight <- fit(low ~ lwt, binomial, birthwt)

# The ratio of the variances on the two sides of the mean, and the p-value of Koenker's test.
koenker <- function(model) {
  weights <- if (is.null(weights(model))) rep(1, nobs(model)) else weights(model)
  means <- unname(fitted(model))
  y <- sqrt(weights) * unname(model$model[[1]])
  x <- sqrt(weights) * unname(model.matrix(model))
  sides <- tapply(weighted.residuals(model)^2, means > weighted.mean(means, weights), mean)
  c(max(sides) / min(sides), unname(lmtest::bptest(y ~ 0 + x, ~means)$p.value))
}

jsonlite::write_json(
  list(
    models = lapply(models, describe),
    ordinal_gvif = unname(car::vif(ordinal)[, 1]),
    censored_deviance = unname(residuals(times, "deviance")[rows]),
    gamma_quantile = unname(statmod::qresid(models$gamma)[rows]),
    firth_hat = unname(logistf::logistf(low ~ age + lwt, birthwt)$hat.diag[rows]),
    survey_pearson = unname(residuals(sampled, "pearson")[rows]),
    survey_deviance = unname(residuals(sampled, "deviance")[rows]),
    koenker = list(
      plain = koenker(lm(Ozone ~ Wind + Temp, air)),
      Month = koenker(lm(Ozone ~ Wind + Temp, air, weights = Month))
    ),
    square_score = statmod::glm.scoretest(straight, birthwt$lwt^2)^2
  ),
  "tests/reference/diagnostics.json", digits = I(10), auto_unbox = TRUE
)
