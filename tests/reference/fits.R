# Writes fits.json: what R's glm, pscl and logistf report for models of the bundled tables.
# Run from the project's root.
data(api, package = "survey")
tables <- list(
  airquality = datasets::airquality, apistrat = apistrat, bioChemists = pscl::bioChemists,
  birthwt = MASS::birthwt, Insurance = MASS::Insurance, menarche = MASS::menarche,
  quine = MASS::quine, warpbreaks = datasets::warpbreaks
)
options(contrasts = c("contr.treatment", "contr.treatment")) # linkfit's, for ordered factors too
tight <- glm.control(epsilon = 1e-14, maxit = 200)
shown <- c(1, 2, 7, 12, 20) # the rows, among those used, whose own results are kept

family_of <- function(name, link) {
  name <- switch(name, gamma = "Gamma", inverse_gaussian = "inverse.gaussian", name)
  do.call(name, list(link = if (link == "inverse_squared") "1/mu^2" else link))
}

# Both ends of each interval, where `fall(j, value)` is twice the drop in log-likelihood.
profile_ends <- function(estimates, errors, fall) {
  end <- function(j, side) {
    gap <- function(t) fall(j, estimates[j] + side * t * errors[j]) - qchisq(0.95, 1)
    estimates[j] + side * errors[j] * uniroot(gap, c(1.5, 2.2), extendInt = "upX", tol = 1e-11)$root
  }
  unname(cbind(sapply(seq_along(estimates), end, -1), sapply(seq_along(estimates), end, 1)))
}

glm_case <- function(table, formula, family, link, weights = NULL) {
  data <- tables[[table]]
  data$prior <- if (is.null(weights)) 1 else eval(str2lang(weights), data)
  model <- as.formula(formula)
  kind <- family_of(family, link)
  needs_start <- link %in% c("log", "identity") && family == "binomial"
  start <- if (needs_start) c(kind$linkfun(0.3), rep(0, ncol(model.matrix(model, data)) - 1))
  refit <- function(start) glm(model, kind, data, weights = prior, start = start, control = tight)
  fit <- refit(coef(refit(start))) # R's covariance is that of the last iteration but one
  report <- summary(fit)
  X <- model.matrix(fit)
  offset <- if (is.null(fit$offset)) 0 else fit$offset
  fall <- function(j, value) {
    along <- vcov(fit)[-j, j] / vcov(fit)[j, j] * (value - coef(fit)[j])
    held <- glm.fit(
      X[, -j, drop = FALSE], fit$y, fit$prior.weights, start = coef(fit)[-j] + along,
      offset = offset + X[, j] * value, family = kind, control = tight
    )
    (held$deviance - fit$deviance) / report$dispersion
  }
  linear <- family == "gaussian" && link == "identity"
  wald <- if (linear) confint(lm(model, data, weights = prior)) else confint.default(fit)
  ends <- if (linear || is.na(fit$aic)) wald else profile_ends(coef(fit), coef(report)[, 2], fall)
  predicted <- function(type) {
    lapply(predict(fit, type = type, se.fit = TRUE)[1:2], function(values) unname(values[shown]))
  }
  list(
    table = table, formula = formula,
    options = list(family = family, link = link, weights = weights),
    coefficients = unname(coef(report)), vcov = unname(vcov(fit)),
    confint = unname(ends), wald = unname(wald),
    measures = list(
      deviance = fit$deviance, null_deviance = fit$null.deviance, loglik = c(logLik(fit)),
      aic = AIC(fit), bic = BIC(fit), dispersion = report$dispersion, nobs = nobs(fit),
      df_resid = fit$df.residual
    ),
    df_null = fit$df.null, rows = match(rownames(X), rownames(data))[shown] - 1,
    link = predicted("link"), response = predicted("response"),
    residuals = sapply(
      c("deviance", "pearson", "response", "working"),
      function(type) unname(residuals(fit, type)[shown]), simplify = FALSE
    )
  )
}

with_links <- function(table, formula, family, links, weights = NULL) {
  lapply(links, function(link) glm_case(table, formula, family, link, weights))
}

zero_inflated_case <- function(table, formula, zero, weights = NULL) {
  data <- tables[[table]]
  data$prior <- if (is.null(weights)) 1 else eval(str2lang(weights), data)
  model <- as.formula(paste(formula, sub("~", "|", zero)))
  fit <- pscl::zeroinfl(model, data, weights = prior, reltol = 1e-16)
  list(
    table = table, formula = formula, options = list(zero = zero, weights = weights),
    coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), loglik = fit$loglik,
    aic = AIC(fit), df_resid = fit$df.residual, rows = shown - 1,
    fitted = unname(fitted(fit)[shown]), pearson = unname(residuals(fit, "pearson")[shown])
  )
}

firth_case <- function(table, formula) {
  fit <- logistf::logistf(
    as.formula(formula), tables[[table]],
    control = logistf::logistf.control(maxit = 1000, lconv = 1e-12, gconv = 1e-11, xconv = 1e-11),
    plcontrol = logistf::logistpl.control(maxit = 1000, lconv = 1e-11, xconv = 1e-11)
  )
  list(
    table = table, formula = formula, estimate = unname(coef(fit)),
    std_error = unname(sqrt(diag(vcov(fit)))), p_value = unname(fit$prob),
    conf_low = unname(fit$ci.lower), conf_high = unname(fit$ci.upper)
  )
}

binary <- c("logit", "probit", "cloglog", "cauchit")
positive <- c("log", "identity", "sqrt", "inverse")
grouped <- "cbind(Menarche, Total - Menarche) ~ Age"
claims <- "Claims ~ Age + offset(log(Holders))"
glms <- c(
  with_links("airquality", "Ozone ~ Solar.R + Wind", "gaussian", c("identity", "log")),
  with_links("apistrat", "api00 ~ ell + stype", "gaussian", positive, "pw"),
  with_links("birthwt", "bwt ~ 0 + lwt + offset(500 * smoke)", "gaussian", "identity"),
  with_links("birthwt", "low ~ lwt + smoke + factor(race)", "binomial", binary),
  with_links("birthwt", "low ~ smoke + ui", "binomial", c("log", "identity")),
  with_links("birthwt", "low ~ 0 + age + smoke", "binomial", "logit", "ftv + 1"),
  with_links("apistrat", "sch.wide ~ stype + meals", "binomial", "logit"),
  with_links("menarche", grouped, "binomial", c("logit", "cloglog")),
  with_links("menarche", grouped, "binomial", "logit", "1 + (Age > 13)"),
  with_links("menarche", "Menarche / Total ~ Age", "binomial", "probit", "Total"),
  with_links("menarche", grouped, "quasibinomial", c("logit", "probit")),
  with_links("apistrat", "meals / 100 ~ ell + stype", "quasibinomial", "logit", "pw"),
  with_links("warpbreaks", "breaks ~ wool + tension", "poisson", positive),
  with_links("warpbreaks", "breaks ~ 0 + wool:tension", "poisson", "log"),
  with_links("Insurance", claims, "poisson", "log"),
  with_links("Insurance", claims, "poisson", "log", "1 + Holders %% 3 / 2"),
  with_links("quine", "Days ~ Eth * Sex", "quasipoisson", c("log", "identity", "sqrt")),
  with_links("Insurance", "Claims / Holders ~ Group", "quasipoisson", "log", "Holders"),
  with_links("warpbreaks", "breaks ~ wool + tension", "gamma", positive),
  with_links("airquality", "Ozone ~ Temp + offset(-log(Wind))", "gamma", "log", "Month / 2"),
  with_links("birthwt", "bwt ~ lwt + smoke", "inverse_gaussian", c("inverse_squared", positive)),
  with_links("airquality", "Wind ~ Solar.R + Temp", "inverse_gaussian", "log", "Month / 2")
)

jsonlite::write_json(
  list(
    glm = glms,
    zero_inflated = list(
      zero_inflated_case("bioChemists", "art ~ fem + kid5 + I(ment / 10)", "~ 1"),
      zero_inflated_case("bioChemists", "art ~ fem + mar + phd", "~ kid5 + log(ment + 1)"),
      zero_inflated_case("bioChemists", "art ~ fem + offset(log(phd))", "~ mar", "kid5 + 1"),
      zero_inflated_case("quine", "Days ~ Age + Sex", "~ Eth")
    ),
    firth = list(
      firth_case("birthwt", "low ~ age + smoke + factor(race)"),
      firth_case("birthwt", "low ~ smoke + factor(ptl)"), # one level has no events
      firth_case("warpbreaks", "I(breaks > 40) ~ I(breaks %/% 41) + wool") # completely separated
    )
  ),
  "tests/reference/fits.json",
  auto_unbox = TRUE, digits = I(12), null = "null", na = "null"
)
