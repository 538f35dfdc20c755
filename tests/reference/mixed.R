# Reference values for mixed models, written to mixed.json. Run from the project's root.
# Linear models are by lmerTest, ordinal ones by clmm, quadrature by glmer, smooths by mgcv, and the
# rest by glmmTMB, all with tolerances far tighter than their defaults.
suppressMessages({
  library(lmerTest)
  library(glmmTMB)
  library(mgcv)
})

table_of <- function(name, factors = NULL) {
  table <- read.csv(sprintf("tests/data/mixed/%s.csv", name), na.strings = c("", "NA"))
  table[factors] <- lapply(table[factors], factor)
  table
}

# Each grouping's sds, and then its correlations by columns, in the order given.
components <- function(covariances, groups) {
  unname(unlist(lapply(covariances[groups], function(each) {
    c(sqrt(diag(each)), cov2cor(each)[lower.tri(each)])
  })))
}

linear <- function(data, formula, groups, ..., method = "reml", weights = NULL, profile = FALSE) {
  table <- table_of(data, ...)
  table$.weights <- if (is.null(weights)) 1 else table[[weights]]
  control <- lmerControl(optCtrl = list(xtol_abs = 1e-11, ftol_abs = 1e-14, xtol_rel = 0))
  fit <- do.call(lmer, list(
    as.formula(formula), table, REML = method == "reml", control = control, weights = quote(.weights)
  ))
  effects <- as.data.frame(ranef(fit))
  effects <- effects[effects$grpvar == groups[1], ]
  found <- list(
    data = data, formula = formula, options = list(method = method, weights = weights),
    coef = I(unname(fixef(fit))), se = I(unname(coef(summary(fit))[, 2])),
    df = I(unname(coef(summary(fit))[, "df"])), loglik = c(logLik(fit)), aic = AIC(fit),
    components = c(components(VarCorr(fit), groups), sigma(fit)),
    modes = effects$condval, mode_errors = effects$condsd
  )
  if (profile) {
    plain <- lme4::lmer(as.formula(formula), table, REML = FALSE)
    found$profile <- unname(confint(profile(plain, delta = 0.2)))
  }
  found
}

tmb <- function(data, formula, groups, family, options, ..., zero = ~0) {
  control <- glmmTMBControl(optCtrl = list(rel.tol = 1e-14, iter.max = 1e4, eval.max = 1e4))
  fit <- suppressWarnings(glmmTMB(
    as.formula(formula), table_of(data, ...), family, ziformula = zero, control = control
  ))
  rows <- do.call(rbind, coef(summary(fit)))
  list(
    data = data, formula = formula, options = c(options, quadrature = 1),
    coef = unname(rows[, 1]), se = unname(rows[, 2]), loglik = -fit$fit$objective,
    aic = 2 * (fit$fit$objective + length(fit$fit$par)),
    components = I(components(VarCorr(fit)$cond, groups))
  )
}

quadrature <- function(data, formula, nodes, asked) {
  control <- glmerControl("bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-8))
  fit <- glmer(as.formula(formula), table_of(data), binomial, nAGQ = nodes, control = control)
  list(
    data = data, formula = formula, options = list(family = "binomial", quadrature = asked),
    coef = unname(fixef(fit)), se = unname(coef(summary(fit))[, 2]), loglik = c(logLik(fit)),
    aic = AIC(fit), components = I(components(VarCorr(fit), 1))
  )
}

ordinal <- function(formula, nodes) {
  table <- table_of("wine", c("rating", "judge"))
  control <- ordinal::clmm.control(gradTol = 1e-10, rel.tol = 1e-13)
  fit <- suppressWarnings(ordinal::clmm(as.formula(formula), table, nAGQ = nodes, control = control))
  rows <- coef(summary(fit))[c(names(fit$beta), names(fit$alpha)), ]
  list(
    data = "wine", formula = formula, options = list(family = "ordinal", quadrature = nodes),
    coef = unname(rows[, 1]), se = unname(rows[, 2]), loglik = c(logLik(fit)), aic = AIC(fit),
    components = I(c(fit$ST[[1]]))
  )
}

smooth <- function(data, response, x, others, group, family, method) {
  table <- table_of(data, group)
  formula <- sprintf("%s ~ s(%s, bs = 'cr') + %s + s(%s, bs = 're')", response, x, others, group)
  control <- gam.control(epsilon = 1e-11, newton = list(conv.tol = 1e-10))
  fit <- gam(as.formula(formula), family, table, method = method, control = control)
  rows <- round(seq(1, nrow(table), length.out = 9))
  curve <- predict(fit, table[rows, ], se.fit = TRUE, exclude = sprintf("s(%s)", group))
  list(
    data = data, formula = sprintf("%s ~ s(%s) + %s + (1 | %s)", response, x, others, group),
    family = family, rows = rows - 1, link = c(unname(curve$fit)), se = c(unname(curve$se.fit)),
    edf = summary(fit)$edf[1], sd = sqrt(fit$reml.scale * fit$smooth[[2]]$S.scale / fit$sp[[2]])
  )
}

fits <- list(
  slopes = linear("sleep", "Reaction ~ Days + (Days | Subject)", "Subject"),
  `slopes by ML` = linear(
    "sleep", "Reaction ~ Days + (Days | Subject)", "Subject", method = "ml", profile = TRUE
  ),
  nested = linear("pastes", "strength ~ 1 + (1 | batch/cask)", c("batch", "cask:batch")),
  `split plot` = linear(
    "cake", "angle ~ recipe + temp + (1 | replicate) + (1 | replicate:recipe)",
    c("replicate", "replicate:recipe")
  ),
  crossed = linear(
    "reading", "time ~ load * cue + (1 + load + cue | subject) + (1 | item)", c("subject", "item")
  ),
  `weights and missing rows` = linear(
    "classes", "score ~ hours + offset(grade) + (grade | school)", "school", weights = "pupils"
  ),
  `crossed logistic` = tmb(
    "words", "correct ~ primed + (primed | person) + (1 | word)", c("person", "word"), binomial,
    list(family = "binomial")
  ),
  trials = tmb(
    "herds", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "herd",
    binomial("cloglog"), list(family = "binomial", link = "cloglog")
  ),
  `nested Poisson` = tmb(
    "ticks", "TICKS ~ I(HEIGHT/100 - 4.5) + (1 | LOCATION) + (1 | BROOD) + (1 | INDEX)",
    c("LOCATION", "BROOD", "INDEX"), poisson, list(family = "poisson")
  ),
  `negative binomial` = tmb(
    "owls", "calls ~ food + offset(log(brood)) + (food | nest)", "nest", nbinom2,
    list(family = "negative_binomial")
  ),
  gamma = tmb(
    "costs", "cost ~ I(age/10) + urgent + (1 | hospital)", "hospital", Gamma("log"),
    list(family = "gamma", link = "log")
  ),
  `Gaussian with a log link` = tmb(
    "pastes", "strength ~ cask + (1 | batch)", "batch", gaussian("log"), list(link = "log")
  ),
  `zero-inflated negative binomial` = tmb(
    "owls", "calls ~ food + (1 | nest)", "nest", nbinom2,
    list(family = "zero_inflated_negative_binomial", zero = "~ food"), zero = ~food
  ),
  hurdle = tmb(
    "salamanders", "count ~ mined + (1 | site)", "site", truncated_poisson,
    list(family = "hurdle_poisson", zero = "~ mined"), zero = ~mined
  ),
  `5 nodes` = quadrature("visits", "ill ~ treated + visit + (1 | patient)", 5, 5),
  `exact integral` = quadrature("visits", "ill ~ treated + visit + (1 | patient)", 80, NULL),
  `a slope alone` = quadrature("words", "correct ~ primed + (0 + primed | person)", 25, NULL),
  ordinal = ordinal("rating ~ temp + contact + (1 | judge)", 11)
)

smooths <- list(
  linear = smooth("owls", "calls", "arrival", "food", "nest", "gaussian", "REML"),
  Poisson = smooth("owls", "calls", "arrival", "food", "nest", "poisson", "ML")
)

jsonlite::write_json(
  list(fits = fits, smooths = smooths), "tests/reference/mixed.json",
  auto_unbox = TRUE, digits = 10, null = "null"
)
