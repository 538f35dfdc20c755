# Writes families.json: what MASS, pscl, nnet, survival, statmod and tweedie report for models of
# the bundled tables. Run from the project's root.
bundled <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
options(contrasts = c("contr.treatment", "contr.treatment"))
quine <- MASS::quine
chemists <- pscl::bioChemists
housing <- MASS::housing
lung <- bundled("lung")
iris <- bundled("iris")
tight <- glm.control(epsilon = 1e-13, maxit = 200)
shown <- c(1, 30, 70)

record <- function(model, coef, se, ...) {
  list(coef = unname(coef), se = unname(se), loglik = c(logLik(model)), aic = AIC(model), ...)
}
errors <- function(model) sqrt(diag(vcov(model)))

negative_binomial <- function(model) {
  record(model, coef(model), errors(model),
    theta = model$theta, theta_se = model$SE.theta, deviance = deviance(model),
    null_deviance = model$null.deviance, df_resid = model$df.residual,
    fitted = unname(fitted(model)[shown[1:2]]), confint = unname(suppressMessages(confint(model)))
  )
}

two_part <- function(fitter, dist, control, zero_sign) {
  model <- fitter(art ~ fem + kid5 + ment | ment, chemists, dist = dist, control = control)
  probabilities <- unname(predict(model, type = "prob")[shown, 1:4])
  record(model, coef(model) * c(1, 1, 1, 1, zero_sign, zero_sign), errors(model),
    theta = unname(model$theta), df_resid = model$df.residual,
    fitted = unname(fitted(model)[shown]), count = unname(predict(model, type = "count")[shown]),
    probabilities = probabilities, pearson = unname(residuals(model, "pearson")[shown])
  )
}
inflated <- function(dist) two_part(pscl::zeroinfl, dist, pscl::zeroinfl.control(reltol = 1e-15), 1)
hurdle <- function(dist) two_part(pscl::hurdle, dist, pscl::hurdle.control(reltol = 1e-15), -1)

ordinal <- function(method) {
  model <- MASS::polr(Sat ~ Infl + Type + Cont, housing, Freq,
    Hess = TRUE, method = method, control = list(reltol = 1e-15, maxit = 1000)
  )
  record(model, c(coef(model), model$zeta), errors(model),
    deviance = deviance(model), df_resid = model$df.residual,
    fitted = unname(fitted(model)[shown, ])
  )
}

multinomial <- nnet::multinom(Sat ~ Infl + Type + Cont, housing, Freq, reltol = 1e-15, trace = FALSE)
times <- survival::survreg(survival::Surv(time, status) ~ age + sex, lung, dist = "exponential")

tweedie <- function(power) {
  family <- statmod::tweedie(var.power = power, link.power = 0)
  model <- glm(I(Days + (power > 2)) ~ Eth + Age, family, quine, control = tight)
  dispersion <- summary(model)$dispersion
  list(
    coef = unname(coef(model)), se = unname(errors(model)), deviance = deviance(model),
    dispersion = dispersion, aic = if (power < 2) tweedie::AICtweedie(model, verbose = FALSE),
    at_most = if (power < 2) {
      tweedie::ptweedie(c(0, 5, 40), mu = fitted(model)[[1]], phi = dispersion, power = power)
    }
  )
}

discriminant <- function(...) {
  model <- MASS::lda(species ~ ., iris[-(1:20), ], ...)
  list(
    means = unname(model$means), scaling = unname(model$scaling),
    shares = model$svd^2 / sum(model$svd^2),
    fitted = unname(predict(model, iris[c(1, 71, 134), ])$posterior)
  )
}

# No package fits this model, so its posterior is written out and given to a general optimiser.
robust <- local({
  students <- bundled("students")
  x <- model.matrix(~ hours_studied + alcohol, students)
  loss <- function(p) {
    eta <- x %*% p[1:3]
    guess <- plogis(p[4])
    chance <- guess / 2 + (1 - guess) * plogis(eta)
    mean(eta^2) / (2 * 5^2) - log(guess) - 9 * log(1 - guess) -
      sum(dbinom(students$passed_test, 1, chance, log = TRUE))
  }
  control <- list(reltol = 1e-16, ndeps = rep(1e-5, 4), maxit = 1000)
  mode <- optim(c(-1, 0.4, -0.2, -3), loss, method = "BFGS", hessian = TRUE, control = control)
  list(coef = mode$par[1:3], se = sqrt(diag(solve(mode$hessian)))[1:3], guess = plogis(mode$par[4]))
})

values <- list(
  negative_binomial = negative_binomial(MASS::glm.nb(Days ~ Eth + Age + Lrn, quine, control = tight)),
  negative_binomial_sqrt = negative_binomial(
    MASS::glm.nb(Days ~ Eth + Age + Lrn, quine, link = sqrt, control = tight)
  ),
  zero_inflated_poisson = inflated("poisson"),
  zero_inflated_negative_binomial = inflated("negbin"),
  hurdle_poisson = hurdle("poisson"),
  hurdle_negative_binomial = hurdle("negbin"),
  ordinal_logit = ordinal("logistic"),
  ordinal_probit = ordinal("probit"),
  ordinal_cloglog = ordinal("cloglog"),
  multinomial = record(multinomial, c(t(coef(multinomial))), errors(multinomial),
    deviance = deviance(multinomial), fitted = unname(fitted(multinomial)[shown, ])
  ),
  exponential = record(times, coef(times), errors(times),
    df_resid = times$df.residual, fitted = unname(predict(times)[shown])
  ),
  tweedie_1.3 = tweedie(1.3),
  tweedie_2.5 = tweedie(2.5),
  lda = discriminant(),
  lda_with_prior = discriminant(prior = c(0.2, 0.7, 0.1)),
  robust_binomial = robust
)
values <- lapply(values, Filter, f = Negate(is.null))
jsonlite::write_json(values, "tests/reference/families.json", digits = 12, auto_unbox = TRUE)
