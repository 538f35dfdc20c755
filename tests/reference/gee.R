# Generalized estimating equations.
# Run from the project's root: Rscript tests/reference/gee.R
suppressMessages({library(geepack); library(jsonlite)})
clinic <- read.csv("tests/data/clinic.csv")
clinic <- clinic[order(clinic$person, clinic$visit), ]
clinic$id <- as.integer(factor(clinic$person))
tight <- geese.control(epsilon = 1e-12, maxit = 500)

fit <- function(formula, family, corstr) {
  rows <- clinic[complete.cases(clinic[all.vars(formula)]), ]
  environment(formula) <- environment()
  if (corstr == "unstructured") {  # geepack's own numbering of the pairs needs every visit
    pairs <- do.call(rbind, lapply(split(rows$visit, rows$id), function(t) if (length(t) > 1) t(combn(t, 2))))
    zcor <- model.matrix(~ 0 + factor(paste(pairs[, 1], pairs[, 2])))
    m <- geeglm(formula, family, rows, id = id, corstr = "userdefined", zcor = zcor, control = tight)
  } else if (corstr == "ar1") {  # geese keeps the gaps between visits
    m <- geese(formula, id = id, waves = visit, data = rows, family = family, corstr = corstr, control = tight)
    return(list(coef = unname(m$beta), se = sqrt(diag(m$vbeta)), alpha = I(unname(m$alpha)), dispersion = unname(m$gamma)))
  } else m <- geeglm(formula, family, rows, id = id, corstr = corstr, control = tight)
  list(coef = unname(coef(m)), se = sqrt(diag(m$geese$vbeta)), alpha = I(unname(m$geese$alpha)), dispersion = unname(m$geese$gamma))
}

models <- list(
  linear = list(score ~ drug * visit + dose, gaussian()),
  logistic = list(well ~ drug + visit, binomial()),
  probit = list(well ~ drug + dose, binomial("probit")),
  rates = list(attacks ~ drug + dose + offset(log(days)), poisson()),
  gamma = list(bill ~ drug + dose, Gamma("log"))
)
structures <- c("independence", "exchangeable", "ar1", "unstructured")
fits <- lapply(models, function(m) sapply(structures, function(s) fit(m[[1]], m[[2]], s), simplify = FALSE))

rows <- clinic[complete.cases(clinic[c("well", "drug", "visit")]), ]
free <- geeglm(well ~ drug + visit, binomial, rows, id = id, corstr = "exchangeable", control = tight)
criteria <- QIC(free)
independent <- update(free, corstr = "independence")
write_json(list(
  fits = fits,
  criteria = list(quasi = criteria[["Quasi Lik"]], cic = criteria[["CIC"]], dispersion = unname(independent$geese$gamma)),
  wald = anova(free)$X2
), "tests/reference/gee.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
