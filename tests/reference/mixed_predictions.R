# Predictions and marginal means of mixed models.
# Run from the project's root: Rscript tests/reference/mixed_predictions.R
suppressMessages({library(lmerTest); library(glmmTMB); library(emmeans); library(jsonlite)})
read <- function(name) read.csv(paste0("tests/data/mixed/", name, ".csv"), stringsAsFactors = TRUE)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
predicted <- function(m, rows, ...) lapply(suppressWarnings(predict(m, rows, se.fit = TRUE, ...)), unname)
plain <- function(grid) unname(as.list(Filter(is.numeric, as.data.frame(grid))))

sleep <- read("sleep"); cake <- read("cake"); reading <- read("reading"); owls <- read("owls")
# A subject has met only some of the items, so that predictions can pair levels anew.
met <- (reading$item + reading$subject) %% 3 != 0
gaps <- cake[seq_len(nrow(cake)) %% 7 != 0, ]
slopes <- lmer(Reaction ~ Days + (Days | Subject), sleep, control = tight)
crossed <- lmer(time ~ load + cue + (1 | item) + (1 + load + cue | subject), reading[met, ], control = tight)
split_plot <- lmer(angle ~ recipe * temp + (1 | replicate) + (1 | replicate:recipe), gaps, control = tight)
means <- emmeans(split_plot, "recipe", lmer.df = "satterthwaite")
calls <- glmmTMB(
  calls ~ food + arrival + offset(log(brood)) + (1 | nest), owls, poisson, ~ food
)
# With two groupings, predict's standard errors are not those of Henderson's equations, solved here.
by_henderson <- function(m, table, rows) {
  whole <- lFormula(formula(m), table)
  ends <- function(x, zt) cbind(x, as.matrix(t(getME(m, "Lambdat") %*% zt)))
  fitted <- ends(getME(m, "X"), getME(m, "Zt")); new <- ends(whole$X, whole$reTrms$Zt)[rows, ]
  prior <- diag(rep(0:1, c(getME(m, "p"), getME(m, "q"))))
  variances <- rowSums(new %*% solve(crossprod(fitted) + prior) * new)
  list(fit = unname(predict(m, table[rows, ])), se.fit = unname(sigma(m) * sqrt(variances)))
}
some <- function(table) table[seq(1, nrow(table), length.out = 8), ]

write_json(list(
  slopes = predicted(slopes, some(sleep)),
  slopes_zero = predicted(slopes, some(sleep), re.form = NA),
  crossed = by_henderson(crossed, reading, c(1:6, 101:106)),
  split_plot = by_henderson(split_plot, cake, seq(1, nrow(cake), length.out = 8)),
  means = plain(means),
  pairs = plain(pairs(means, reverse = TRUE)),
  calls = unname(predict(calls, some(owls), type = "response")),
  calls_zero = predicted(calls, some(owls), type = "response", re.form = NA)
), "tests/reference/mixed_predictions.json", digits = 10, pretty = TRUE)
