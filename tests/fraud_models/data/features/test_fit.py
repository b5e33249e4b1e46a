import json

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm, rankdata
from sklearn.preprocessing import QuantileTransformer

from fraud_models.config.schema import Data
from fraud_models.data.features.fit import MAX_CATEGORIES, fit_transform, safe_names
from fraud_models.data.features.kinds import number_among
from fraud_models.data.features.parsing import Notation
from fraud_models.data.features.transform import MISSING_CODE, OTHER_CODE, FeatureTransform
from fraud_models.errors import InputError


def fit(values, *, typed=True, **settings):
    return fit_transform(
        pa.record_batch({"x": values}), Data(source="s", label="y", **settings), typed=typed
    )[0]


def numbers(transform, values):
    return transform.apply(pa.record_batch({"x": values}))[0][:, 0]


def codes(transform, values):
    return transform.apply(pa.record_batch({"x": values}))[1][:, 0].tolist()


def test_ranks_equal_scikit_learns():
    values = np.random.default_rng(0).lognormal(size=20_000)
    reference = QuantileTransformer(subsample=None).fit_transform(values[:, None])[:, 0]
    assert np.abs(norm.cdf(numbers(fit(values), values)) - reference).max() < 0.001


@pytest.mark.parametrize("seed", range(10))
def test_tied_values_get_their_mid_rank_and_order_is_kept(seed):
    rng = np.random.default_rng(seed)
    values = rng.poisson(rng.uniform(0.05, 20), 3000).astype(float)
    transform = fit(values)
    np.testing.assert_allclose(
        numbers(transform, values), norm.ppf((rankdata(values) - 0.5) / 3000), atol=1e-5
    )
    assert np.all(np.diff(numbers(transform, np.sort(rng.normal(0, 30, 500)))) >= 0)


def test_a_column_that_is_nearly_all_zero_keeps_its_other_values_apart():
    rare = np.arange(1.0, 51)
    scores = numbers(fit(np.concatenate([np.zeros(99_950), rare])), np.append(0, rare))
    assert abs(scores[0]) < 0.01
    assert np.all(np.diff(scores) > 0)


@pytest.mark.parametrize("seen", [[1.0, 2.0, 3.0], [5.0, 5.0], [float("inf")], [float("inf"), 1.0]])
def test_missing_stays_missing_and_all_else_is_finite(seen):
    scores = numbers(fit(seen), [None, float("nan"), float("inf"), -float("inf"), 1e300, 2.0])
    assert np.isnan(scores).tolist() == [True, True, False, False, False, False]
    assert np.abs(scores[2:]).max() < 6


def test_rare_and_unseen_categories_share_a_code_and_missing_has_its_own():
    transform = fit(["a"] * 9 + ["b"] * 5 + ["rare"])
    assert codes(transform, ["a", " b", "rare", "new", None, "?"]) == [
        2,
        3,
        *[OTHER_CODE] * 2,
        *[MISSING_CODE] * 2,
    ]


def test_the_vocabulary_is_capped():
    assert len(fit([f"c{i}" for i in range(1500)] * 5).categorical[0].vocabulary) == MAX_CATEGORIES


def test_a_category_is_the_same_in_every_type():
    transform = fit([7, 12345678901] * 5, categorical=["x"])
    assert codes(transform, [7.0, 12345678901.0]) == codes(transform, ["7.0", "12345678901"]) == [3, 2]
    assert codes(fit(["0742"] * 5, typed=False), [742]) == [2]
    flags = fit([True] * 6 + [False] * 5, categorical=["x"])
    assert codes(flags, ["TRUE", " no"]) == codes(flags, [1, 0]) == [2, 3]


@pytest.mark.parametrize(
    ("texts", "settings"),
    [
        (["1200.5", " 3 ", "NA", "-2e0"], {}),
        (["1.200,5", "3", "", "-2,0"], {"decimal": ","}),
        (["1,200.5", "3", "null", "-2"], {"decimal": "."}),
        (["1200.5%", "3 %", "?", "-2%"], {"units": ["%"]}),
        (["1200.5", "3", "-999.0", "-2"], {"missing": ["-999"]}),
    ],
)
def test_numbers_as_text_equal_the_numbers(texts, settings):
    clean = [1200.5, 3, None, -2]
    assert fit(texts, typed=False, **settings).numerical == fit(clean).numerical


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["1.5", "2", "oops"], "'oops'.*data.missing"),
        (["1.5", "2", "#DIV/0!"], "'#DIV/0!'.*data.missing"),
        (["1,5", "2,25", "3"], "'1,5'.*data.decimal"),
        ([".5%", "12.5%"], r'data.units: \["%"\]'),
        (["$.50", "$5."], r'data.units: \["\$"\]'),
        (["83.7%", "1%"], "'83.7%'.*data.units"),
        (["-"] * 100 + [str(i) for i in range(20)], "'-'.*data.missing"),
    ],
)
def test_a_numeric_column_never_silently_becomes_categories(texts, message):
    with pytest.raises(InputError, match=f"'x'.*{message}"):
        fit(texts, typed=False)


@pytest.mark.parametrize(
    ("texts", "typed"),
    [(["01234", "90210"], False), (["10.0.0.1", "10.0.0.2"], False), (["5411", "5812"], True)],
)
def test_codes_that_look_like_numbers_are_categories(texts, typed):
    assert fit(texts, typed=typed).categorical


@pytest.mark.parametrize(("text", "decimal"), [("0.125", ","), ("0.12", ","), ("0,125", ".")])
def test_the_other_mark_is_refused_where_it_groups_nothing(text, decimal):
    with pytest.raises(InputError, match="not one"):
        numbers(fit([1.0, 2.0], decimal=decimal), [text])


def test_a_duration_counts_as_its_seconds():
    assert fit(pa.array([1500, 4000], pa.duration("ms"))).numerical == fit([1.5, 4.0]).numerical


@pytest.mark.parametrize(
    "value", ["1980-02-03", "5/1/24 13:05", "01-May-2024", "May 1, 2024", "NA", float("nan")]
)
def test_times_lists_and_empty_columns_are_left_out(value):
    sample = pa.record_batch({"x": [1.0], "born": [value], "tags": [["a"]]})
    transform, left_out = fit_transform(sample, Data(source="s", label="y"), typed=True)
    assert (transform.names, list(left_out)) == (["x"], ["born", "tags"])


def test_json_gives_back_the_same_transform():
    sample = pa.record_batch({"x": np.arange(20.0), "c": ["a", "b"] * 10})
    transform = fit_transform(sample, Data(source="s", label="y", missing=["-1"]), typed=True)[0]
    assert FeatureTransform.from_json(json.loads(json.dumps(transform.to_json()))) == transform


def test_column_names_become_distinct_and_safe():
    names = ["a b", "a_b", "A,B", "Weight", "_key", "größe", "金额", "类别"]
    assert list(safe_names(names).values()) == [
        "a_b", "a_b_2", "A_B_3", "Weight_2", "key", "groe", "feature", "feature_2",
    ]  # fmt: skip


def test_a_column_may_have_any_number_of_categories_but_the_common_ones_of_all_are_limited():
    codes = pa.array([f"c{i}" for i in range(MAX_CATEGORIES + 50)] * 5)
    wide, data = pa.record_batch({f"x{i}": codes for i in range(501)}), Data(source="s", label="y")
    assert fit_transform(wide.drop_columns(["x0"]), data, typed=True)[0].cardinalities == [1002] * 500
    with pytest.raises(InputError, match=r"501,000 common values.*500,000.*data\.exclude"):
        fit_transform(wide, data, typed=True)


@pytest.mark.parametrize(("value", "unit"), [("12.5 kg", "kg"), ("USD 12.5", "USD")])
def test_a_unit_among_numbers_is_named_with_its_setting(value, unit):
    with pytest.raises(InputError, match=rf'data\.units: \["{unit}"\]'):
        fit([value, "7"], numerical=["x"])
    assert fit([value, "7"], numerical=["x"], units=[unit]).numerical[0].knots == [7, 12.5]


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "00{}",
        "₹{}.5",
        "R$ {},50",
        "{}.5 km/h",
        "\u2212{}.5",
        "{}e-05",
        "({}.00)",
        "00:05:1{}",
        "{} days 00:00:00",
        "{} 234 kr",
        "{}\u00a0399\u00a0zł",
        "{}\u202f399 Kč.",
        "USD\u00a0{}",
        "Rs. {}",
        "kr {},-",
        "{}:-",
        "{} kilometres",
    ],
)
def test_quantities_among_categories_are_found_and_names_are_not(form):
    assert number_among(pa.array([form.format(n) for n in range(1, 9)]), Notation()) == form.format(1)
    for name in ("m{}", "ABC{}", "iOS {}.2", "10.0.0.{}"):
        assert number_among(pa.array([name.format(n) for n in range(1, 9)]), Notation()) is None


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        ("1 {},50 kr", {"units": ["kr"], "decimal": ","}),
        ("CHF 1'{}.50", {"units": ["CHF"], "decimal": "."}),
        ("1\u2019{}.50", {"decimal": "."}),
        ("1\u00a0{},50\u00a0zł", {"units": ["zł"], "decimal": ","}),
        ("1.{},50%", {"units": ["%"], "decimal": ","}),
        ("USD1{}.50", {"units": ["USD"]}),
        ("Rs. 1{}.50", {"units": ["Rs."]}),
        (' "1{}.50"', {"units": ['"']}),
    ],
)
def test_amounts_are_refused_with_one_setting_after_another_until_they_are_read(form, settings):
    texts, given = [form.format(n) for n in range(100, 300)], {}
    for key, value in settings.items():
        with pytest.raises(InputError, match=rf"data\.{key}") as refusal:
            fit(texts, typed=False, **given)
        assert key != "units" or json.dumps(value, ensure_ascii=False) in str(refusal.value)
        given[key] = value
    assert fit(texts, typed=False, **given).numerical == fit(np.arange(1100.5, 1300)).numerical


def test_a_trailing_minus_is_refused_and_is_no_unit_to_drop():
    with pytest.raises(InputError, match="plain minus"):
        fit([f"{n}.50-" for n in range(200)], typed=False)


@pytest.mark.parametrize(
    "form", ["E{}.9", "chrome {}.0", "ABC{}", "10.0.{}.1", "iOS 12.{}.0", "12.{}.0-beta"]
)
def test_many_codes_stay_categories(form):
    assert fit([form.format(n) for n in range(200)], typed=False).categorical


def test_a_flag_is_the_same_as_digits_and_as_words():
    transform = fit(["1", "0", "0"], typed=False)
    np.testing.assert_array_equal(
        numbers(transform, ["TRUE", " no", "1", "NA"]), numbers(transform, [1, 0, 1, None])
    )
    with pytest.raises(InputError, match="'yes' is not one"):
        numbers(fit([1.0, 2.5]), ["yes"])


@pytest.mark.parametrize(
    ("values", "typed"),
    [
        ([True, False, False, None], True),
        (["1", "0", "0", None], True),
        (["yes", "no", "no", None], True),
        (["TRUE ", "False", " No", "NA"], False),
        (["Yes", "0", "0", "?"], False),
    ],
)
def test_a_flag_gives_the_same_feature_however_it_is_spelled(values, typed):
    clean, transform = fit([1, 0, 0, None]), fit(values, typed=typed)
    transform = FeatureTransform.from_json(json.loads(json.dumps(transform.to_json())))
    assert transform.numerical == clean.numerical
    np.testing.assert_array_equal(numbers(transform, values), numbers(clean, [1, 0, 0, None]))
    assert np.isnan(numbers(transform, ["unknown"])).all()  # as a category first seen later, it is no error
    for value in [*values, True, np.False_, 1.0, 0, 2, float("nan"), "yEs", "unknown"]:
        np.testing.assert_array_equal(transform.apply_row({"x": value})[0][0], numbers(transform, [value]))


@pytest.mark.parametrize("seen", [False, True, 0, 1.0, "no"])
def test_a_flag_that_never_turned_in_the_sample_still_has_two_values(seen):
    no, yes = numbers(fit([seen] * 30), [False, True])
    assert yes - no == 1


def test_the_notation_settings_hold_for_flags_too():
    transform = fit([True, False] * 5, missing=["0"])
    assert np.isnan(numbers(transform, [True, False])).tolist() == [False, True]
    assert np.isnan(transform.apply_row({"x": False})[0][0, 0])

    clean = numbers(fit([0, 1, 1]), [0, 1, 0.5])
    for unit in ("", "%"):
        transform = fit([f"{n}{unit}" for n in (0, 1, 1)], units=["%"], numerical=["x"])
        np.testing.assert_array_equal(numbers(transform, [f"{n}{unit}" for n in (0, 1, 0.5)]), clean)


def test_many_versions_with_a_name_after_them_are_categories():
    assert fit([f"iOS {n // 10}.{n % 10} Simulator" for n in range(150)], typed=False).categorical


@pytest.mark.parametrize(
    ("spellings", "settings", "own"),
    [
        (["NA"], {}, []),
        (["None"], {}, []),
        (["null", "NULL"], {}, []),
        (["NA", None], {}, ["NA"]),
        (["None", " "], {}, ["None"]),
        (["NA", "null", ""], {}, ["NA", "null"]),
        (["NA", "\\N"], {}, ["NA"]),
        (["NA", None], {"missing": ["na"]}, []),
    ],
)
def test_a_word_for_missing_is_a_category_where_the_column_has_another(spellings, settings, own):
    transform = fit(["EU", *spellings] * 5, typed=False, **settings)
    transform = FeatureTransform.from_json(json.loads(json.dumps(transform.to_json())))
    assert transform.categorical[0].vocabulary == ["EU", *own]
    for value in [*spellings, *(f" {word} " for word in own), "n/a", "None", None]:
        expected = transform.categorical[0].codes.get((value or "").strip(), MISSING_CODE)
        assert codes(transform, [value]) == [expected] == transform.apply_row({"x": value})[1][0].tolist()


def test_a_column_of_na_and_empty_cells_is_not_empty():
    assert codes(fit(["NA", None] * 5, typed=False), ["NA", None]) == [2, MISSING_CODE]


def test_every_word_for_missing_is_missing_among_numbers():
    assert fit(["1.5", "2", *["NA", "None", ""] * 5], typed=False).numerical == fit([1.5, 2]).numerical


def test_a_transform_saved_without_pandas_words_reads_none_as_it_did():
    saved = fit(["a"] * 5).to_json()
    del saved["notation"]["exact_missing"]
    assert codes(FeatureTransform.from_json(saved), ["None", "NA"]) == [OTHER_CODE, MISSING_CODE]


@pytest.mark.parametrize(
    "texts",
    [
        *(
            [place.format(n) for n in range(100, 300)]
            for place in ("51.{}2, 7.4653", "51.{}2,7.46", "5.{} 7.4")
        ),
        ["1,2,3", "2,5,8", "4,4,1"],
        ["0"] * 50 + ["gold", "silver", "bronze"],
        ["-1"] * 50 + ["gold"],
    ],
)
def test_places_lists_and_names_with_a_numeric_filler_are_categories(texts):
    assert fit(texts, typed=False).categorical
    assert number_among(pa.array(texts), Notation()) is None


@pytest.mark.parametrize(
    ("code", "kind"), [(str(2**61 + 3), "float64"), (str(2**25 + 1), "float32"), ("4.10", "float64")]
)
def test_a_code_that_floats_have_altered_is_refused(code, kind):
    transform = fit([code, "12"] * 5, typed=False, categorical=["x"])
    assert codes(transform, np.array([12, 13], kind)) == [2, OTHER_CODE]
    with pytest.raises(InputError, match=f"'x' holds codes.*{code}.*dtype"):
        codes(transform, np.array([12, float(code)], kind))
    with pytest.raises(InputError, match="'x' holds codes"):
        transform.apply_row({"x": np.dtype(kind).type(code)})


def test_codes_that_were_rounded_before_training_are_refused():
    with pytest.raises(InputError, match=r"'x'.*lost digits.*data\.exclude"):
        fit([2.0**61, 5.0, None], categorical=["x"])


def test_half_floats_are_numbers_or_codes():
    half = np.array([0.5, 3, np.nan] * 5, np.float16)
    assert fit(half).numerical == fit(half.astype(float)).numerical
    assert codes(fit(half, categorical=["x"]), half[:3]) == [2, 3, MISSING_CODE]
