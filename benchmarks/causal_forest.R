# Learn a regime with grf's causal forests by backward induction, then serve its recommendations.
#
# Usage: Rscript causal_forest.R DIRECTORY
# DIRECTORY/stage_T.csv holds stage T's reward, its arm (from 0) and its history, in that order.
# The script prints the CPU seconds of the fit. Then, for each stage number on standard input, it
# prints one line with the recommended arms of the patients in DIRECTORY/history.csv.

TREE_COUNT <- 500
directory <- commandArgs(trailingOnly = TRUE)[1]
read_matrix <- function(name) as.matrix(read.csv(file.path(directory, name)))
invisible(loadNamespace("grf"))

fit_forest <- function(history, outcome, arm) {
  if (max(arm) == 1) {
    return(grf::causal_forest(history, outcome, arm, num.trees = TREE_COUNT, num.threads = 1, seed = 1))
  }
  grf::multi_arm_causal_forest(history, outcome, factor(arm), num.trees = TREE_COUNT, num.threads = 1, seed = 1)
}

# Each arm's effect against arm 0, with one row a patient; out of bag if history is NULL.
predict_effects <- function(forest, history = NULL) {
  effects <- predict(forest, history, num.threads = 1)$predictions
  cbind(0, matrix(effects, nrow = NROW(effects)))
}

stage_count <- length(list.files(directory, "^stage_"))
stages <- lapply(sprintf("stage_%d.csv", seq_len(stage_count)), read_matrix)
forests <- list()
value <- 0
timing <- system.time(for (stage in rev(seq_len(stage_count))) {
  table <- stages[[stage]]
  value <- value + table[, 1]
  forests[[stage]] <- fit_forest(table[, -(1:2), drop = FALSE], value, table[, 2])
  if (stage > 1) {
    effects <- predict_effects(forests[[stage]])
    value <- value + apply(effects, 1, max) - effects[cbind(seq_along(value), table[, 2] + 1)]
  }
})
cat(timing[["user.self"]] + timing[["sys.self"]], "\n")
flush(stdout())

requests <- file("stdin", open = "r")
while (length(line <- readLines(requests, n = 1))) {
  effects <- predict_effects(forests[[as.integer(line)]], read_matrix("history.csv"))
  cat(max.col(effects, ties.method = "first") - 1, "\n")
  flush(stdout())
}
