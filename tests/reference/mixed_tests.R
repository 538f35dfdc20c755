# Tests, ICCs and R² of mixed models.
# Run from the project's root: Rscript tests/reference/mixed_tests.R
suppressMessages({library(lmerTest); library(glmmTMB); library(performance); library(jsonlite)})
read <- function(name) read.csv(paste0("tests/data/mixed/", name, ".csv"), stringsAsFactors = TRUE)
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
f_tests <- function(m, type) with(anova(m, type = type), list(statistic = `F value`, df_resid = DenDF))
random_tests <- function(m) with(ranova(m)[-1, ], list(loglik = logLik, statistic = LRT, df = Df))
ratio <- function(small, large) as.numeric(2 * (logLik(large) - logLik(small)))
shares <- function(m) {
  r2 <- r2_nakagawa(m)
  unname(c(icc(m)$ICC_adjusted, r2$R2_marginal, r2$R2_conditional))
}

sleep <- read("sleep"); cake <- read("cake"); reading <- read("reading")
costs <- read("costs"); salamanders <- read("salamanders")
gaps <- cake[seq_len(nrow(cake)) %% 7 != 0, ]
split_plot <- lmer(angle ~ recipe * temp + (1 | replicate) + (1 | replicate:recipe), gaps, control = tight)
crossed <- lmer(time ~ load + cue + list + (1 | item) + (1 + load + cue | subject), reading, control = tight)
slopes <- lmer(Reaction ~ Days + (Days | Subject), sleep, control = tight)
intercepts <- lmer(Reaction ~ Days + (1 | Subject), sleep, control = tight)
gamma <- glmmTMB(cost ~ age + urgent + (1 | hospital), costs, Gamma("log"))
counts <- glmmTMB(count ~ mined + cover + (1 | spp) + (1 | site), salamanders, nbinom2)
contrast <- contest1D(split_plot, c(0, 1, -1, 0, 200, -200), confint = TRUE)

write_json(list(
  split_plot = list(type_3 = f_tests(split_plot, 3), random = random_tests(split_plot),
                    contrast = unname(unlist(contrast))),
  crossed = list(random = random_tests(crossed), shares = shares(crossed)),
  sleep = list(
    random = random_tests(slopes), shares = shares(slopes),
    reml = as.numeric(c(logLik(lm(Reaction ~ Days, sleep), REML = TRUE), logLik(intercepts), logLik(slopes))),
    ml = as.numeric(c(logLik(lm(Reaction ~ 1, sleep)), logLik(refitML(intercepts)), logLik(refitML(slopes))))),
  gamma = list(shares = shares(gamma), group = ratio(update(gamma, . ~ age + urgent), gamma),
               terms = drop1(gamma, test = "Chisq")$LRT[-1]),
  counts = list(shares = shares(counts), terms = drop1(counts, test = "Chisq")$LRT[-1],
                poisson = ratio(update(counts, family = poisson), counts),
                random = c(ratio(update(counts, . ~ . - (1 | spp)), counts),
                           ratio(update(counts, . ~ . - (1 | site)), counts)))
), "tests/reference/mixed_tests.json", digits = 10, auto_unbox = FALSE)
