import json
from itertools import combinations, product

import numpy as np
import pytest

from bigsvd.blocks.labels import Quantity
from bigsvd.blocks.units import same_unit

SPELLINGS = [
    ["degC", "Celsius", "degrees_C", "deg C", "degrees Celsius", "°C", "degree_Celsius", "DEG C"],
    ["K", "kelvin", "Kelvin", "degK", "degrees Kelvin"],
    ["degF", "degrees_F", "Fahrenheit"],
    ["m/s", "m s-1", "m s**-1", "m s^-1", "m.s-1", "meters per second", "Meters/Second"],
    ["cm/s", "cm s-1", "0.01 m/s"],
    ["kg m-2 s-1", "kg/m2/s", "kg/m^2/s", "kg m**-2 s**-1"],
    ["mm/day", "mm d-1", "mm day-1"],
    ["K/day", "degC day-1"],
    ["hPa", "mbar", "millibars", "mb"],
    ["Pa", "N m-2", "Pascals"],
    ["ug/m3", "µg/m³", "ug m-3"],
    ["s-1", "1/s", "/s"],
    ["%", "percent"],
    ["1", "kg/kg", "kg kg-1", "dimensionless", "unitless"],
    ["g/kg", "1e-3", "0.001"],
    ["psu", "PSU"],
    ["mW"],
    ["MW"],
    ["gpm"],
]


@pytest.mark.parametrize("spellings", SPELLINGS, ids=lambda x: x[0])
def test_spellings_of_one_unit_match(spellings):
    assert [pair for pair in combinations(spellings, 2) if not same_unit(*pair)] == []


def test_other_units_do_not():
    pairs = (pair for a, b in combinations(SPELLINGS, 2) for pair in product(a[:2], b[:2]))
    assert [pair for pair in pairs if same_unit(*pair)] == []


def test_a_quantity_drops_range_and_packing_and_survives_json():
    attrs = {"units": b"K", "depth": np.float32(2), "valid_min": 0, "scale_factor": 0.1}
    quantity = Quantity("sst", {**attrs, "_FillValue": -1}, {"title": "T"})
    back = Quantity.from_json(json.loads(json.dumps(quantity.to_json())))
    assert vars(back) == {
        "name": "sst",
        "attrs": {"units": "K", "depth": 2},
        "file_attrs": {"title": "T"},
    }
