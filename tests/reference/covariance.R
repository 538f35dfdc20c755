# Writes covariance.json: robust and survey errors by the sandwich and survey packages.
# Each case also holds the call that linkfit must answer alike. Run from the project's root.
suppressMessages({
  library(sandwich)
  library(survey)
})
tight <- glm.control(epsilon = 1e-15, maxit = 200)

# Derived columns; tests/inference/test_covariance.py makes the same ones.
load_table <- function(name) {
  d <- read.csv(sprintf("src/linkfit/datasets/tables/%s.csv", name), stringsAsFactors = TRUE)
  row <- seq_len(nrow(d)) - 1
  d$g <- row %% 23
  d$w <- 1 + row %% 3
  if (name == "apistrat") {
    d$fraction <- ave(row, d$stype, FUN = length) / d$fpc
    d$certain <- ifelse(d$stype == "H", 50, d$fpc)
    d$patchy <- ifelse(d$dnum %% 3 == 0, NA, d$ell)
    d$no_high <- ifelse(d$stype == "H", NA, d$ell)
    d$some <- ifelse(d$dnum %% 4 == 0, 0, d$pw)
  }
  d
}

fit_in_r <- function(formula, d, family, link, weights, zero) {
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  f <- as.formula(formula)
  two_part <- function(fitter, control) {
    fitter(as.formula(paste(formula, sub("~", "|", zero))), d, control = control(reltol = 1e-15))
  }
  switch(family,
    negative_binomial = MASS::glm.nb(f, d, control = glm.control(1e-13, 200)),
    zero_inflated_poisson = two_part(pscl::zeroinfl, pscl::zeroinfl.control),
    hurdle_poisson = two_part(pscl::hurdle, pscl::hurdle.control),
    glm(f, family_of(family, link), d, weights = .w, control = tight)
  )
}

family_of <- function(family, link) {
  make <- get(if (family == "gamma") "Gamma" else family)
  if (is.null(link)) make() else make(link = link)
}

robust <- function(table, formula, family, vcov = NULL, cluster = NULL, link = NULL,
                   weights = NULL, zero = NULL) {
  d <- load_table(table)
  m <- fit_in_r(formula, d, family, link, weights, zero)
  v <- if (!is.null(cluster)) {
    vcovCL(m, cluster = d[cluster], type = if (is.null(vcov)) "HC0" else vcov)
  } else if (is.null(zero)) vcovHC(m, type = vcov) else sandwich(m)
  df <- if (family == "gaussian" && is.null(cluster)) df.residual(m) else Inf
  options <- list(
    family = family, link = link, vcov = vcov, cluster = cluster, weights = weights, zero = zero
  )
  list(
    table = table, formula = formula, options = Filter(Negate(is.null), options),
    vcov = unname(v), p_value = unname(lmtest::coeftest(m, v, df = df)[, 4]),
    confint = unname(lmtest::coefci(m, vcov. = v, df = df))
  )
}

surveyed <- function(formula, family, ...) {
  columns <- list(...)
  given <- modifyList(list(ids = ~1), lapply(columns, reformulate))
  design <- suppressWarnings(do.call(svydesign, c(given, list(data = load_table("apistrat"), nest = TRUE))))
  m <- suppressWarnings(svyglm(as.formula(formula), design, family = get(family)(), control = tight))
  s <- suppressWarnings(summary(m))
  list(
    formula = formula, family = family, design = columns, coef = unname(coef(m)),
    vcov = unname(vcov(m)), p_value = unname(coef(s)[, 4]), confint = unname(confint(m)),
    z_p_value = unname(coef(summary(m, df.resid = Inf))[, 4]), df_resid = m$df.residual,
    deviance = m$deviance, null_deviance = m$null.deviance, dispersion = as.numeric(s$dispersion)
  )
}

kinds <- paste0("HC", 0:3)
each_kind <- function(...) lapply(kinds, function(kind) robust(..., vcov = kind))
claims <- "Claims ~ factor(District) + offset(log(Holders))"
robust_cases <- c(
  each_kind("birthwt", "bwt ~ age + smoke * lwt", "gaussian", weights = "w"),
  each_kind("birthwt", "low ~ age + factor(race)", "binomial", link = "probit"),
  each_kind("menarche", "cbind(Menarche, Total - Menarche) ~ Age", "binomial"),
  each_kind("airquality", "Ozone ~ Solar.R + Wind", "gamma", link = "log"),
  each_kind("Insurance", claims, "quasipoisson"),
  each_kind("quine", "Days ~ Eth + Age", "negative_binomial"),
  list(
    robust("airquality", "Ozone ~ Solar.R + Wind", "gaussian", cluster = "Month"),
    robust("airquality", "Ozone ~ Solar.R + Wind", "gaussian", "HC1", "Day", weights = "w"),
    robust("birthwt", "low ~ smoke + age", "poisson", cluster = "g"),
    robust("birthwt", "low ~ smoke + age", "binomial", cluster = "g", link = "cloglog"),
    robust("quine", "Days ~ Eth + Age", "negative_binomial", cluster = "g"),
    robust("bioChemists", "art ~ fem + ment", "zero_inflated_poisson", "HC0", zero = "~ ment"),
    robust("bioChemists", "art ~ fem + ment", "hurdle_poisson", cluster = "g", zero = "~ ment"),
    robust("airquality", "Ozone ~ Wind", "gaussian", "HC1", c("Day", "g")),
    robust("bioChemists", "art ~ fem + ment", "poisson", cluster = c("g", "phd")),
    robust("bioChemists", "art ~ kid5", "negative_binomial", cluster = c("g", "phd", "ment"))
  )
)

score <- "api00 ~ ell + meals"
survey_cases <- list(
  surveyed(score, "gaussian", weights = "pw"),
  surveyed(score, "gaussian", ids = "dnum"),
  surveyed(score, "gaussian", ids = "dnum", strata = "stype", weights = "pw"),
  surveyed(score, "gaussian", ids = "dnum", strata = "stype", weights = "pw", fpc = "fpc"),
  surveyed(score, "gaussian", ids = "dnum", strata = "stype", fpc = "fpc"),
  surveyed(score, "gaussian", strata = "stype", fpc = "fraction"),
  surveyed(score, "gaussian", strata = "stype", weights = "pw", fpc = "certain"),
  surveyed(score, "gaussian", ids = "dnum", strata = "stype", weights = "some"),
  surveyed(score, "gaussian", strata = "stype", weights = "some", fpc = "fpc"),
  surveyed("api00 ~ patchy", "gaussian", strata = "stype", weights = "pw", fpc = "fpc"),
  surveyed("api00 ~ patchy", "gaussian", ids = "dnum", strata = "stype", weights = "pw"),
  surveyed("api00 ~ no_high", "gaussian", ids = "dnum", strata = "stype", weights = "pw"),
  surveyed("sch.wide ~ ell + stype", "binomial", ids = "dnum", strata = "stype", weights = "pw"),
  surveyed("cbind(meals, 100 - meals) ~ ell", "quasibinomial", ids = "dnum", weights = "pw"),
  surveyed("mobility ~ patchy", "quasipoisson", strata = "stype", weights = "pw")
)

jsonlite::write_json(
  list(robust = robust_cases, survey = survey_cases), "tests/reference/covariance.json",
  auto_unbox = TRUE, digits = I(12)
)
