"""The flags of the jobs that judge a cohort."""

import argparse
import typing
from functools import partial

from phenospark.cli.parser import Job, comma_list
from phenospark.config import LabelMethod
from phenospark.config.phenotypes import BALANCED, Aim

AIM_HELP = {
    "cutoff": "the probability above which a patient is a case",
    "target_ppv": "take the largest cohort with this PPV, such as 0.9",
    "target_sensitivity": "take the smallest cohort with this sensitivity",
}


def methods(text: str) -> list[str]:
    if unknown := set(comma_list(text)) - set(typing.get_args(LabelMethod)):
        raise argparse.ArgumentTypeError(f"there is no method {min(unknown)}")
    return comma_list(text)


def aim(kind: str, text: str) -> Aim:
    try:
        return Aim(kind, float(text.replace(",", ".")))
    except ValueError:
        raise argparse.ArgumentTypeError("it must be a number, such as 0.9") from None


def add_jobs(job: Job) -> None:
    one = job("explain", "show the parts of one patient's scores")
    one.add_argument("--patient", required=True, metavar="ID", help="as in the mentions; leading zeros count")
    one.add_argument("--to", metavar="FILE.html", help="also draw them as a page")
    one.chooses_phenotypes()

    one = job("sample", "draw unread charts to review, where they teach most")
    one.add_argument("--to", required=True, metavar="FILE", help="the sheet to write: .xlsx or .csv")
    one.add_argument("--size", type=int, default=100, metavar="N", help="charts per phenotype (default 100)")
    one.setting("--random-seed", "random_seed", "another seed draws another sample", "N")
    one.add_argument("--reviewers", type=comma_list, default=[], metavar="A,B", help="write a sheet for each")
    one.setting("--overlap", "review.overlap", "the share of the charts that two reviewers read (default 0.2)", "SHARE")
    one.add_argument("--again", action="store_true", help="draw none, but list the unanswered, tied and flagged charts")
    one.chooses_phenotypes()

    one = job("review", "record verdicts, refit, publish, and say how good each cohort is")
    one.add_argument(
        "--verdicts",
        action="append",
        default=[],
        metavar="FILE",
        help="a filled sheet, or a table of patient_id, phenotype and verdict; repeats",
    )
    one.add_argument("--reviewer", metavar="NAME", help="for the rows that name none")
    aims = one.add_mutually_exclusive_group()
    for kind, help in AIM_HELP.items():
        aims.add_argument(f"--{kind.replace('_', '-')}", dest="aim", type=partial(aim, kind), metavar="P", help=help)
    aims.add_argument("--balanced", dest="aim", action="store_const", const=BALANCED, help="go back to the best F1")
    one.setting("--width", "review.width", "say how many more charts would make an interval this wide", "W")
    one.chooses_phenotypes()

    one = job("evaluate", "score the results against gold labels, a review sheet or reference pairs")
    one.add_argument(
        "--gold",
        required=True,
        metavar="FILE",
        help="a table of patient_id, phenotype and label; a filled sheet; or a table of source, target and truth",
    )
    one.add_argument(
        "--baselines",
        type=methods,
        default=argparse.SUPPRESS,
        metavar="A,B",
        help="methods to show beside any_mention (default: every baseline)",
    )

    one = job("report", "write one HTML file that is safe to pass around")
    one.add_argument("--to", required=True, metavar="FILE.html", help="the page to write")
    one.add_argument("--run", metavar="RUN", help="an earlier run, a trial or a held night, instead of the current one")
