"""The queries, from the templates in the `tpchgen` crate, with the parameters that TPC-H validates by."""

import re

from ..compare.build import crate_source

PARAMETERS = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
]
LIMITS = {2: 100, 3: 10, 10: 20, 18: 100, 21: 100}


def queries() -> dict[int, str]:
    source = (crate_source("tpchgen", "4.0.0") / "src" / "q_and_a" / "queries.rs").read_text()
    templates = re.findall(r'const Q(\d+): &str = r#"(.*?)"#', source, re.DOTALL)
    return {int(number): _fill(int(number), template) for number, template in templates}


def _fill(number: int, template: str) -> str:
    values = PARAMETERS[number - 1].split("|")
    text = re.sub(r":(\d+)", lambda found: values[int(found[1]) - 1], template).replace("day (3)", "day")
    # The one view becomes a common table expression.
    text = re.sub(r"create view (.*?) as\s(.*?);", r"with \1 as (\2)", text.replace(":s", ""), flags=re.DOTALL)
    return text.partition(";")[0] + (f" limit {LIMITS[number]}" if number in LIMITS else "")
