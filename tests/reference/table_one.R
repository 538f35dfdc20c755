# Writes table_one.json: medians, rank tests, standardised differences, survey summaries, and the
# tests and counts of tables of fits. Run from the project's root.
suppressMessages(library(survey))
table_of <- function(name) read.csv(file.path("src/linkfit/datasets/tables", paste0(name, ".csv")))
birthwt <- table_of("birthwt")
lung <- table_of("lung")
api <- table_of("apistrat")

quartiles <- function(x, g) {
  unname(do.call(rbind, lapply(c(list(x), split(x, g)), quantile, c(.25, .5, .75), na.rm = TRUE)))
}
ranks <- function(x, g) {
  test <- if (length(unique(na.omit(g))) == 2) wilcox.test(x ~ g) else kruskal.test(x ~ g)
  list(test = unname(c(test$statistic, test$p.value)), quartiles = quartiles(x, g))
}
untied <- birthwt[!duplicated(birthwt$bwt), ][seq(1, 120, 2), ]

# Standardised differences as Yang and Dalton (2012) define them, averaged over pairs of groups.
over_pairs <- function(count, distance) mean(combn(count, 2, function(p) distance(p[1], p[2])))
smd_means <- function(m, v) over_pairs(length(m), function(i, j) abs(m[i] - m[j]) / sqrt((v[i] + v[j]) / 2))
smd_counts <- function(counts) {
  p <- prop.table(counts, 2)[-1, , drop = FALSE]
  spread <- function(k) diag(p[, k], nrow(p)) - tcrossprod(p[, k])
  over_pairs(ncol(p), function(i, j) sqrt(mahalanobis(p[, i], p[, j], (spread(i) + spread(j)) / 2)))
}
smds <- function(g) with(birthwt, c(
  smd_means(tapply(lwt, g, mean), tapply(lwt, g, var)),
  smd_counts(table(ui, g)), smd_counts(table(pmin(ftv, 2), g))
))

# No two schools tie in `score`: survey's mid-ranks of tied values depend on the order of the rows.
api$score <- api$api00 + seq_len(nrow(api)) / 1000
api$poor <- cut(api$meals, c(-1, 20, 60, 100))
api$rare <- cut(api$api99, c(0, 420, 860, 1000))
api$ell[seq(3, 200, 7)] <- NA
designs <- list(
  strata = svydesign(~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = api),
  clusters = svydesign(~dnum, strata = ~stype, weights = ~pw, nest = TRUE, data = api)
)
surveyed <- function(design, by) {
  f <- function(name) reformulate(by, name)
  g <- reformulate(by)
  parts <- c(list(design), lapply(sort(unique(api[[by]])), function(k) design[api[[by]] == k, ]))
  means <- sapply(parts, function(d) coef(svymean(~ell, d, na.rm = TRUE)))
  variances <- sapply(parts, function(d) coef(svyvar(~ell, d[!is.na(d$variables$ell), ])))
  wald <- regTermTest(svyglm(f("ell"), design), g)
  counts <- function(name) {
    test <- svychisq(reformulate(c(name, by)), design)
    unname(c(test$statistic, test$parameter, test$p.value))
  }
  list(
    means = unname(means), sds = unname(sqrt(variances)),
    mean_p = if (length(parts) == 3) svyttest(f("ell"), design)$p.value[[1]] else wald$p[[1]],
    quartiles = t(sapply(parts, function(d) unname(coef(svyquantile(~score, d, c(.25, .5, .75)))))),
    rank_p = svyranktest(f("score"), design)$p.value[[1]],
    shares = as.vector(sapply(parts, function(d) coef(svymean(~poor, d)))),
    poor = counts("poor"), rare = counts("rare"),
    smd = c(smd_means(means[-1], variances[-1]), smd_counts(svytable(reformulate(c("poor", by)), design)))
  )
}

gaps <- transform(birthwt, lwt = replace(lwt, 1:6, NA))
control <- glm.control(epsilon = 1e-13)
adjusted <- glm(low ~ smoke + splines::ns(age, 3) + lwt + factor(race), binomial, gaps, control = control)
crude <- lapply(attr(terms(adjusted), "term.labels"), function(term) {
  glm(reformulate(term, "low"), binomial, gaps, subset = !is.na(lwt), control = control)
})
linear <- lm(bwt ~ smoke * factor(race) + lwt, birthwt)

jsonlite::write_json(
  list(
    ranks = list(
      two = with(birthwt, ranks(lwt, low)), three = with(birthwt, ranks(lwt, race)),
      exact = with(untied, ranks(bwt, smoke)), missing = with(lung, ranks(wt.loss, ph.ecog))
    ),
    smd = list(low = smds(birthwt$low), race = smds(birthwt$race)),
    survey = lapply(designs, function(d) sapply(c("sch.wide", "stype"), surveyed, design = d, simplify = FALSE)),
    crude = unname(do.call(rbind, lapply(crude, function(m) coef(summary(m))[-1, 1:2, drop = FALSE]))),
    crude_p = sapply(crude, function(m) car::Anova(m)[[3]]),
    adjusted_p = car::Anova(adjusted)[[3]],
    anova = list(`1` = unname(as.matrix(anova(linear)[c(2, 1)])), `2` = unname(as.matrix(car::Anova(linear)[1:2])))
  ),
  "tests/reference/table_one.json",
  auto_unbox = TRUE, digits = 12
)
