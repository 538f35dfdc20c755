# Writes smooths.json: additive models by mgcv. Each case also holds the call that linkfit must
# answer alike. Run from the project's root.
suppressMessages(library(mgcv))
tight <- gam.control(epsilon = 1e-12, newton = list(conv.tol = 1e-9))

# Derived columns; tests/test_smooths.py makes the same ones.
load_table <- function(name) {
  d <- read.csv(sprintf("src/linkfit/datasets/tables/%s.csv", name), stringsAsFactors = TRUE)
  d$w <- 1 + (seq_len(nrow(d)) - 1) %% 3
  if (name == "airquality") {
    d$season <- factor(ifelse(d$Month %in% 7:8, "high", "low"))
    d$band <- findInterval(d$Temp, c(75, 84)) + 1
  }
  d
}

case <- function(name, table, formula, family = "gaussian", link = NULL, weights = NULL,
                 in_r = formula, r_family = NULL, prepare = identity) {
  d <- prepare(load_table(table))
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  if (is.null(r_family)) {
    r_family <- do.call(if (family == "gamma") "Gamma" else family, as.list(c(link = link)))
  }
  formulas <- lapply(gsub("\\bs\\(", "s(bs = 'cr', ", in_r), as.formula)
  m <- gam(if (length(formulas) > 1) formulas else formulas[[1]], r_family, d,
    weights = .w, method = "REML", control = tight
  )
  shown <- summary(m)
  # Beside some fitted rows, two that lie beyond the data in every smoothed variable.
  used <- d[rownames(m$model), ]
  rows <- round(seq(1, nrow(used), length.out = 8))
  new <- used[c(rows, 1, 2), intersect(names(d), unlist(lapply(formulas, all.vars)))]
  for (x in unique(sapply(m$smooth, function(s) all.vars(str2lang(s$term))))) {
    new[9:10, x] <- range(used[[x]]) * c(0.7, 1.3) + c(-0.1, 0)
  }
  link_scale <- predict(m, new, se.fit = TRUE)
  list(
    name = name, table = table, formula = formula, family = family, link = link, weights = weights,
    new = as.list(new), eta = unname(link_scale$fit), eta_se = unname(link_scale$se.fit),
    coef = I(as.numeric(shown$p.table[, 1])), se = I(as.numeric(shown$p.table[, 2])),
    smooths = unname(shown$s.table), edf = sum(m$edf), ref_df = sum(m$edf1),
    dispersion = m$sig2, deviance = deviance(m), loglik = as.numeric(logLik(m)), aic = AIC(m),
    theta = if (family == "negative_binomial") m$family$getTheta(TRUE)
  )
}

ozone <- "Ozone ~ s(Solar.R) + s(Wind) + s(Temp)"
cases <- list(
  case("one smooth", "mcycle", "accel ~ s(times)"),
  case("many knots", "mcycle", "accel ~ s(times, k = 40)"),
  case("fewest knots", "airquality", "Ozone ~ s(Wind, k = 3)"),
  case("no intercept", "mcycle", "accel ~ 0 + s(times)"),
  case("several, with missing rows", "airquality", ozone),
  case("weights", "airquality", ozone, weights = "w"),
  case("expression", "airquality", "log(Ozone) ~ s(log(Wind), k = 6) + Temp"),
  case("by a factor", "airquality", "Ozone ~ season + s(Wind, by = season)"),
  case("by a number", "airquality", "Ozone ~ s(Temp, by = Wind) + Solar.R"),
  case("by an ordered factor", "airquality",
    "Ozone ~ season + s(Temp) + s(Temp, by = ordered(season, levels = c('high', 'low')))",
    in_r = "Ozone ~ season + s(Temp) + s(Temp, by = ranked)",
    prepare = function(d) transform(d, ranked = ordered(season))
  ),
  case("Gaussian, log link", "airquality", "Ozone ~ s(Wind) + s(Temp)", link = "log"),
  case("gamma", "airquality", "Ozone ~ s(Wind) + s(Temp)", "gamma", "inverse"),
  case("gamma, log link", "airquality", ozone, "gamma", "log"),
  case("gamma, weights", "airquality", ozone, "gamma", "log", "w"),
  case("inverse Gaussian", "airquality", "Ozone ~ s(Temp)", "inverse_gaussian", "log",
    r_family = inverse.gaussian("log")
  ),
  case("Tweedie", "bioChemists", "art ~ fem + s(ment)", "tweedie", r_family = Tweedie(1.5, "log")),
  case("logit", "birthwt", "low ~ smoke + s(age) + s(lwt)", "binomial"),
  case("probit", "students", "passed_test ~ s(hours_studied) + s(alcohol)", "binomial", "probit"),
  case("grouped", "menarche", "cbind(Menarche, Total - Menarche) ~ s(Age)", "binomial"),
  case("quasibinomial", "menarche", "cbind(Menarche, Total - Menarche) ~ s(Age)", "quasibinomial"),
  case("Poisson", "bioChemists", "art ~ fem + s(ment) + s(phd)", "poisson"),
  case("Poisson, offset", "bioChemists", "art ~ s(ment) + offset(log(phd))", "poisson"),
  case("Poisson, sqrt link", "bioChemists", "art ~ s(ment)", "poisson", "sqrt"),
  case("quasi-Poisson", "airquality", ozone, "quasipoisson"),
  case("negative binomial", "bioChemists", "art ~ fem + s(ment)", "negative_binomial",
    r_family = nb()
  ),
  case("negative binomial, few rows", "airquality", ozone, "negative_binomial", r_family = nb()),
  case("multinomial", "airquality", "band ~ s(Ozone, k = 6)", "multinomial",
    in_r = c("I(band - 1) ~ s(Ozone, k = 6)", "~ s(Ozone, k = 6)"), r_family = multinom(K = 2)
  )
)
jsonlite::write_json(cases, "tests/reference/smooths.json",
  auto_unbox = TRUE, digits = 12, null = "null"
)
