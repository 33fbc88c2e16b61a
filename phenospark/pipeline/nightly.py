"""`nightly`: rescore the patients whose records changed, against a frozen model, and publish if the checks pass."""

import json
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from phenospark.config import Phenotype, Settings, Study
from phenospark.errors import InputError
from phenospark.mentions.versions import counting, records_of
from phenospark.phenotyping.model import Model
from phenospark.phenotyping.seeds import definition
from phenospark.phenotyping.studies import definitions, study_reasons
from phenospark.pipeline import label
from phenospark.pipeline.checks.check import Check
from phenospark.pipeline.checks.night import check_night
from phenospark.pipeline.cohorts import new_files
from phenospark.pipeline.cohorts.ledger import outdated, updated
from phenospark.pipeline.cohorts.models import fit_models, keep_model, model_settings, studied
from phenospark.pipeline.cohorts.requested import check_request, frozen_with, requested
from phenospark.pipeline.cohorts.rescoring import rescore
from phenospark.pipeline.runs import publishing, status
from phenospark.pipeline.runs.omop import cohort_ids, undated_members
from phenospark.pipeline.runs.opt_outs import list_digest, remember_opt_out
from phenospark.pipeline.runs.run import Run, new_run
from phenospark.pipeline.runs.stages import (
    EMPTY,
    KNOWLEDGE_TABLES,
    Feed,
    keep_aliases,
    kept_codes,
    kept_knowledge,
    need_knowledge,
    open_feed,
    with_census,
)
from phenospark.pipeline.runs.stored import Stored
from phenospark.pipeline.summary import remarks
from phenospark.tables.cohorts import TALLIES
from phenospark.tables.counts import profile_counts, tally_counts, total
from phenospark.tables.inputs import ALIASES, CONCEPT_CODES, CONCEPTS, NOTE_VERSIONS, PROFILE, RECORDS, REJECTS
from phenospark.tables.nights import CHANGES, FEED_HISTORY, FILES

NIGHT = ["nightly", "input", "cohorts"]  # the sections that a night replaces
MOST_SHOWN = 10  # of the failed checks


def nightly(settings: Settings, full: bool = False, retrain: bool = False, accept: bool = False) -> list[str]:
    with status.watched(settings, "nightly") as run_id:
        try:
            with new_run("nightly", settings, run_id) as run:
                status.begin(run.store, settings, run.id)
                check_request(settings, settings.knowledge)
                if not settings.nightly.as_of:
                    raise InputError("say which night this is: --as-of YYYY-MM-DD")
                return _night(run, settings.nightly.as_of, full, retrain, accept)
        except status.Held:
            with new_run("opt-out", settings) as run:  # neither an opt-out nor a failed publish waits for the feed
                if run.opt_out.listed and run.parent and run.parent.opt_out != list_digest(run.opt_out):
                    run.publish({})
            raise


def _night(run: Run, as_of: date, full: bool, retrain: bool, accept: bool) -> list[str]:
    settings, last = run.settings, Stored(run.store, section) if (section := run.earlier("nightly")) else None
    frozen = _frozen(last, as_of, retrain, settings)
    phenotypes = frozen_with(settings, frozen.model, frozen.section.facts["model_settings"]) if frozen else []
    reasons = _reasons(phenotypes, frozen, is_frozen=True) if frozen else {}
    if frozen and reasons and (trial := frozen.section.facts.get("promoted")):
        raise InputError(
            f"phenotype {next(iter(reasons))} is not as it was in trial {trial}, which has just been promoted: give "
            "the nights the trial's phenotypes, or use --retrain or `runs --rollback`"
        )
    if last and _had_opt_outs(last) and not (run.opt_out.listed or accept):
        raise InputError(
            "patients have opted out, and would be back: give --opt-out FILE, or --accept if that is right"
        )
    feed, is_fitting = _open_feed(run), not frozen or any(one.name in reasons for one in phenotypes)
    behind = outdated(run, frozen.model) if frozen else {}
    lines = publishing.remember_outlets(run.store, settings)
    if run.opt_out.listed:
        remember_opt_out(run.store, settings)
    defined: list[Phenotype | Study] = [*settings.phenotypes, *settings.studies]
    facts: dict[str, Any] = {"as_of": str(as_of), "cohort_ids": frozen and cohort_ids(frozen.model, defined)}
    is_repeat = frozen and not (reasons or behind or full) and facts.items() <= frozen.section.facts.items()
    is_repeat = is_repeat and run.earlier("cohorts") == section and frozen and _has_studies(frozen, settings)
    if last and is_repeat and new_files.unchanged(feed, last, "notes", "files"):
        return _repeated(run, last) + lines

    with run.stage("notes"):
        arrivals = new_files.read_new_files(run, feed, last, as_of, full or is_fitting)
    problem = arrivals.counts.excess(settings.input.max_reject_share)
    if not last and (not arrivals.counts.rows or (problem and not accept)):
        raise InputError(". ".join([problem or EMPTY, *feed.cleaner.findings.cautions]))
    if frozen and not is_fitting:
        model = _kept(run, frozen, phenotypes, arrivals.everything)
    else:
        model, phenotypes = _fitted(run, frozen, phenotypes, reasons, as_of)
        reasons = reasons if frozen else _reasons(phenotypes, last, is_frozen=False)
    fitted = {one.name: reasons[one.name] for one in phenotypes if one.name in reasons} if is_fitting else {}
    if frozen and behind:
        model, reasons = updated(run, frozen.corpus, model), behind | reasons
    keep_model(run, model := studied(run, model))
    reasons |= study_reasons(last.model, model, reasons) if last else {}
    with run.stage("labels"):
        measured = rescore(run, model, last, arrivals.everything, reasons)
    if last and is_repeat and not feed.mentions.fingerprint and _same_results(last, run):
        return _repeated(run, last) + lines
    new_files.settle(run, feed)

    trained = frozen.section.facts["trained"] if frozen else str(as_of)
    checks = check_night(run, last, model, reasons, arrivals, measured, date.fromisoformat(trained))
    facts |= {"cohort_ids": cohort_ids(model, defined), "trained": trained, "fitted_tonight": fitted}
    facts |= {"after": section and section.run, "opt_outs": bool(run.opt_out.listed)} | new_files.feed_facts(feed)
    return _publish(run, model, facts, checks, accept) + lines


def _open_feed(run: Run) -> Feed:
    feed, settings = open_feed(run, run.settings.mentions), run.settings.input
    return replace(feed, mentions=feed.mentions.in_parts(lambda name: settings.for_source(name).increasing_column))


def _frozen(last: Stored | None, as_of: date, retrain: bool, settings: Settings) -> Stored | None:
    """The last night, unless its model is to be replaced."""
    if not last:
        return None
    facts, every = last.section.facts, settings.nightly.retrain_every_days
    if str(as_of) < facts["as_of"]:
        raise InputError(f"--as-of is before the last night, {facts['as_of']}: use `runs --rollback` to go back")
    if retrain or (every and (as_of - date.fromisoformat(facts["trained"])).days >= every):
        return None
    if changed := differing(facts["model_settings"], model_settings(settings)):
        raise InputError(
            f"the store's model was trained with other settings ({changed[0]}): restore them, or add --retrain"
        )
    return last


def differing(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Among the settings that both have: another release may have others."""
    shared = [name for name in now if name in then]
    return [
        n
        for name in shared
        for n in (
            differing(then[name], now[name]) if isinstance(now[name], dict) else [name] * (then[name] != now[name])
        )
    ]


def _has_studies(stored: Stored, settings: Settings) -> bool:
    """Whether its studies are those of the config."""
    wanted = definitions(settings.studies, settings.controls, profile_counts(stored.table(PROFILE)))
    return wanted.equals(stored.model.studies)


def _had_opt_outs(last: Stored) -> bool:
    """By that night's list, or since: removing a patient's notes takes their key away."""
    was_cleared = last.has(FEED_HISTORY) and not last.section.tables[NOTE_VERSIONS.name].key
    return was_cleared or last.section.facts.get("opt_outs", False)


def _reasons(phenotypes: list[Phenotype], last: Stored | None, is_frozen: bool) -> dict[str, str]:
    """The phenotypes whose model changes tonight, each with the reason."""
    stored = dict(zip(last.model.names.to_pylist(), last.model.column("definition"), strict=True)) if last else {}
    wanted = {one.name for one in phenotypes}
    reasons = {name: "phenotype removed" for name in stored if name not in wanted}
    for one in phenotypes:
        if one.name not in stored:
            reasons[one.name] = "new phenotype" if last else "first run"
        elif not is_frozen or json.loads(stored[one.name]) != json.loads(definition(one)):
            reasons[one.name] = "retrained"
    return reasons


def _kept(run: Run, frozen: Stored, phenotypes: list[Phenotype], reread: bool) -> Model:
    """The frozen model of these phenotypes, with what it was trained on, so that no id changes its meaning."""
    run.adopt(frozen.section, [*KNOWLEDGE_TABLES, CONCEPTS, PROFILE, ALIASES])
    if reread or run.tables[CONCEPT_CODES.name].rows != frozen.section.tables[CONCEPT_CODES.name].rows:
        keep_aliases(run, kept_knowledge(run), run.facts(ALIASES))
    return frozen.model.only([one.name for one in phenotypes])


def _fitted(
    run: Run, frozen: Stored | None, phenotypes: list[Phenotype], reasons: dict[str, str], as_of: date
) -> tuple[Model, list[Phenotype]]:
    """All the phenotypes anew, or those with a reason beside the frozen ones, whose knowledge and census then stay."""
    settings = run.settings
    if frozen:
        kept = _kept(run, frozen, [one for one in phenotypes if one.name not in reasons], reread=True)
        run.forget([*KNOWLEDGE_TABLES, CONCEPTS, PROFILE])
    knowledge, _ = need_knowledge(run, settings.knowledge)
    if not frozen:
        keep_aliases(run, knowledge)
    with run.stage("records"):
        notes = counting(run.frame(NOTE_VERSIONS), run.frame(FILES), as_of)
        run.keep(RECORDS, records_of(notes, kept_codes(run), run.facts(REJECTS)["all_rows"]))
    data = with_census(run, knowledge, None, None)
    wanted = [one for one in phenotypes if one.name in reasons] if frozen else requested(settings, data.lexicon)
    [model] = fit_models(run, data, wanted, [settings.method])
    if not frozen:
        return model, wanted
    run.forget(KNOWLEDGE_TABLES)
    run.adopt(frozen.section, [*KNOWLEDGE_TABLES, CONCEPTS, PROFILE])
    return kept.joined(model), phenotypes


def _same_results(last: Stored, run: Run) -> bool:
    before, after = tally_counts(last.table(TALLIES)), tally_counts(run.table(TALLIES))
    same = all(before[key] == values for key, values in after.items() if key[1] in ("mentions", "bin"))
    return same and not run.tables[CHANGES.name].rows


def _repeated(run: Run, last: Stored) -> list[str]:
    publishing.forget_deliveries(run.store)  # so that a rerun mends a copy that was lost
    night = last.section.facts["as_of"]
    return [f"night {night} is already published, and nothing has changed since", *remarks(last.section)]


def _publish(run: Run, model: Model, facts: dict[str, Any], checks: list[Check], accept: bool) -> list[str]:
    failed = [str(check.message) for check in checks if check.status == "failed"]
    section = label.cohort_section(run, **facts, accepted=failed if accept else [])
    if failed and not accept:
        run.set_aside(dict.fromkeys(NIGHT, section), failed)
        more = f"; and {len(failed) - MOST_SHOWN:,} more" * (len(failed) > MOST_SHOWN)
        raise status.Held(
            f"not published, so the last cohorts stay current: {'; '.join(failed[:MOST_SHOWN])}{more}. Mend the feed "
            f"and run the night again, or publish it all the same: phenospark runs --store {run.store.name} --accept "
            f"{run.id}"
        )
    since = date.fromisoformat(facts["as_of"]) - timedelta(run.settings.nightly.keep_changes_days - 1)
    section = run.publish(dict.fromkeys(NIGHT, section), ["nightly"], log_since=since).sections["nightly"]
    remember_opt_out(run.store, run.settings)
    rescored = total(tally_counts(run.table(TALLIES)), "", "rescored")
    conflicts = sum(check.value or 0 for check in checks if check.check == "conflicts")
    return [
        f"night {facts['as_of']}: {rescored:,} patients rescored; model trained {facts['trained']}",
        *label.closing_summary(run, section, model),
        *undated_members(Stored(run.store, section)),
        *[f"{conflicts:,.0f} notes have conflicting copies, all of which count."] * bool(conflicts),
        *(f"Drift in {check.message}." for check in checks if check.status == "drifted"),
    ]
