"""The methods paragraphs, generated from the settings of the fit."""

from collections.abc import Iterable, Iterator

from dtrstat.data import CensoringStep
from dtrstat.data.spec import StageSpec
from dtrstat.evaluation.fitted_study import FittedStudy
from dtrstat.formula.parsing import Term, get_term_columns
from dtrstat.induction.step_data import PROPENSITY_CLIP_THRESHOLD
from dtrstat.report import LinearSummary, NonlinearSummary
from dtrstat.report.phrases import format_list, format_stages
from dtrstat.results.reporting.context import ReportContext
from dtrstat.utils.formatting import format_count
from dtrstat.utils.version import VERSION


def build_methods_paragraphs(context: ReportContext) -> list[str]:
    """Return the paragraphs on the design, the rules, the models and the estimates of `context`."""
    writers = (_describe_design, _describe_rules, _describe_models, _describe_estimation)
    return [paragraph for write in writers if (paragraph := " ".join(write(context)))]


def _group_stages(template: str, phrases: Iterable[str]) -> Iterator[str]:
    """Yield `template` for each distinct one of the stages' `phrases`, naming where it applies."""
    stages: dict[str, list[int]] = {}
    for stage, phrase in enumerate(phrases, 1):
        stages.setdefault(phrase, []).append(stage)
    for phrase, numbers in stages.items():
        if phrase:
            sentence = template.format(phrase)
            if len(stages) > 1:
                sentence = f"At {format_stages(numbers)}, {sentence[0].lower()}{sentence[1:]}"
            yield sentence


def _describe_design(context: ReportContext) -> Iterator[str]:
    summary, labeler, encoders = context.summary, context.labeler, context.store.encoders
    decisions = (
        f"{labeler.get_column_label(e.treatment)} "
        f"({format_list(context.get_arm_labels(e.stage), 'or')})"
        for e in encoders
    )
    clusters = f" in {format_count(summary.n_clusters, 'cluster')}" if summary.n_clusters else ""
    yield (
        f"We analysed {format_count(summary.n_patients, 'patient')}{clusters} with "
        f"{format_count(len(encoders), 'treatment decision')}: {format_list(decisions)}."
    )
    direction = "higher" if summary.maximize else "lower"
    yield f"The outcome was {context.outcome_label}; {direction} is better."
    if summary.weights:
        yield f"Patients were weighted by {labeler.get_column_label(summary.weights)}."
    if any(encoder.eligibility for encoder in encoders):
        yield "Patients who were not eligible for a decision stayed in the analysis."
    cohort = context.study.data.spec if context.study else context.store.definition.cohort
    missing = cohort.missing if cohort else "impute" * encoders[0].impute
    if missing == "impute":
        yield "Missing covariates were filled in, with an indicator of each missing value."
    elif missing == "drop":
        yield "Patients with a missing covariate were excluded."


def _describe_rules(context: ReportContext) -> Iterator[str]:
    study, summary, labeler = context.study, context.summary, context.labeler
    if study is None:
        yield f"The regime was learned by this method: {summary.method}."
        return
    yield f"The regime was learned by {study.fit.method_label}."
    if study.fit.constrained:
        yield (
            "Each rule under a limit weighs the estimated effect on the outcome against that on "
            "the limited quantity, by a multiplier that was fitted again in each training fold."
        )
    descriptions, is_penalised = [], set(context.store.l1_path["stage"])
    for number, stage in enumerate(summary.stages, 1):
        rule, learner = stage.rule, study.estimator.rule_learners[number - 1]
        name = rule.name if isinstance(rule, NonlinearSummary) else learner.name
        text = f"a {'linear' if isinstance(rule, LinearSummary) else name} rule"
        if (penalty := study.estimator.penalties[number - 1]) and number in is_penalised:
            strength = (
                "chosen from the data" if penalty.strength is None else f"{penalty.strength:g}"
            )
            text += f", with variables selected by an l1 penalty (strength {strength})"
        descriptions.append(text)
    yield from _group_stages("The choice of treatment follows {}.", descriptions)
    previous: list[str] = []
    for encoder, step in zip(context.store.encoders, study.fit.decision_steps, strict=True):
        names = encoder.design.get_source_columns(step.raw.rule_columns)
        is_extension = len(previous) > 3 and set(previous) <= set(names)
        listed = [
            labeler.get_column_label(n) for n in names if not is_extension or n not in previous
        ]
        variables = format_list(["the same variables"] * is_extension + listed) or "no variable"
        yield f"The rule of stage {encoder.stage} could use {variables}."
        previous = names


def _describe_models(context: ReportContext) -> Iterator[str]:
    if (study := context.study) is None:
        return
    specs = study.data.spec.stages
    propensities = (_describe_propensity(context, spec) for spec in specs)
    yield from _group_stages("The probabilities of treatment were {}.", propensities)
    if any(spec.propensity.known is None for spec in specs):
        yield f"Any estimate below {PROPENSITY_CLIP_THRESHOLD} was raised to that value."
    outcome_models = (
        f"{_name_estimator(model.estimator) or 'adaptive ' * (model.terms is None) + 'regression'} "
        f"on {_describe_terms(context, model.terms)}"
        for model in (spec.outcome_model for spec in specs)
    )
    yield from _group_stages("The outcome was modelled by {}.", outcome_models)
    if survival := study.data.spec.survival:
        hazards = (_describe_terms(context, terms) for terms in survival.censoring_terms)
        yield from _group_stages("Censoring was corrected for by a hazard model on {}.", hazards)
    if any(type(step) is CensoringStep for step in study.data.trajectories.steps):
        yield "Loss to follow-up was corrected for by inverse-probability weighting."


def _describe_propensity(context: ReportContext, spec: StageSpec) -> str:
    propensity = spec.propensity
    if propensity.known is not None:
        return "known"
    default = "adaptive " * (propensity.terms is None) + "logistic regression"
    model = _name_estimator(propensity.estimator) or default
    return f"estimated by {model} on {_describe_terms(context, propensity.terms)}"


def _name_estimator(estimator: object) -> str:
    return "" if estimator is None else f"a {type(estimator).__name__} model"


def _describe_terms(context: ReportContext, terms: tuple[Term, ...] | None) -> str:
    if terms is None:
        return "the recorded history"
    labels = map(context.labeler.get_column_label, get_term_columns(terms))
    return format_list(labels) or "no covariate"


def _describe_estimation(context: ReportContext) -> Iterator[str]:
    study, summary = context.study, context.summary
    if len(summary.values):
        folds = _describe_folds(study) if study else "cross-fitting"
        if study is None and (definition := context.store.definition).cohort:
            folds = f"{definition.n_folds}-fold {folds}"
        yield (
            "Mean outcomes were estimated by the doubly robust (augmented inverse-probability) "
            f"method with {folds}, so that no patient was scored under a rule or model fitted "
            "to them."
        )
        source = "Student's t distribution"
        if summary.resampled:
            source = "the bootstrap" + (f" ({study.n_boot:,} resamples)" if study else "")
        clusters = ", and allow for the clusters" * bool(summary.n_clusters)
        yield f"The {100 * summary.level:g}% intervals come from {source}{clusters}."
    if summary.evidence:
        yield (
            "The best static regime was chosen within each training fold. Effect modification was "
            "tested at each stage, with Bonferroni's correction over the stages."
        )
    if study:
        yield f"The analysis used dtrstat {VERSION}."
    else:
        yield "This report was made from a saved regime, which holds no patient data."


def _describe_folds(study: FittedStudy) -> str:
    repeat_count = len(study.cross_fitter.fold_splits) // study.n_folds
    return f"{study.n_folds}-fold cross-fitting" + f", repeated {repeat_count} times" * (
        repeat_count > 1
    )
