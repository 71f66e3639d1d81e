"""The jobspecs of Flux's own test suite."""

import pytest

from headrace import Jobspec
from headrace.errors import FormatError

from support.reference import DATA, cases, needs_data

FILES_BY_FIELD = {
    "line 1": "invalid_yaml1",
    "version": "missing_version version_bad_number version_is_zero version_not_scalar",
    "attributes": "attributes_not_mapping attributes_null missing_attributes",
    "attributes.foo": "attributes_bad_entry",
    "attributes.system.constraints": "constraints_not_object",
    "attributes.system.dependencies": "dependencies_not_array",
    "attributes.system.dependencies[0].value": "dependency_invalid",
    "resources": "missing_resources resources_not_sequence",
    "resources[0]": "resource_not_mapping",
    "resources[0].count": """
        resource_count_bad_exp_min resource_count_bad_mult_operand resource_count_bad_operator
        resource_count_bad_type resource_count_is_zero resource_count_max_lessthan_min
        resource_count_min_is_zero resource_count_min_not_int resource_count_missing_min
        resource_count_missing_operand resource_count_missing_operator
        resource_count_operand_is_zero resource_count_operator_not_char
        resource_count_scalar_bad_value
    """,
    "resources[0].exclusive": "resource_exclusive_not_scalar",
    "resources[0].id": "resource_id_not_scalar",
    "resources[0].label": "resource_label_not_scalar resource_slot_not_labelled",
    "resources[0].unit": "resource_unit_not_scalar",
    "resources[0].with": "resource_node_with_notarray resource_slot_with_notarray",
    "resources[0].with[0].count": "resource_count_negative resource_missing_count",
    "resources[0].with[0].exclusive": "resource_exclusive_invalid",
    "resources[0].with[0].type": "resource_missing_type resource_type_not_string",
    "tasks": "missing_tasks tasks_not_sequence",
    "tasks[0]": "task_not_mapping",
    "tasks[0].command": """
        task_command_not_array task_command_zero_length_array task_missing_command
    """,
    "tasks[0].command[0]": "task_command_array_notstring",
    "tasks[0].count": """
        task_count_empty task_count_not_mapping task_count_total_and_per_slot task_missing_count
    """,
    "tasks[0].count.per_slot": "task_count_per_slot_zero",
    "tasks[0].count.total": "task_count_total_zero",
    "tasks[0].slot": "task_missing_slot",
}
FIELD_OF = {name: field for field, names in FILES_BY_FIELD.items() for name in names.split()}


@pytest.mark.parametrize("path", cases("jobspec/valid*/*.yaml"))
def test_a_well_formed_jobspec_is_accepted_and_survives_json(path):
    jobspec = Jobspec.from_file(path)
    assert Jobspec.from_text(jobspec.to_json()) == jobspec


@pytest.mark.parametrize("path", cases("jobspec/invalid/*.yaml"))
def test_a_malformed_jobspec_is_refused_naming_the_field(path):
    with pytest.raises(FormatError) as refusal:
        Jobspec.from_file(path)
    assert str(refusal.value).startswith(f"{path}: {FIELD_OF[path.stem]}: ")


@needs_data
def test_the_table_has_exactly_the_malformed_files():
    assert set(FIELD_OF) == {path.stem for path in DATA.glob("jobspec/invalid/*")}
