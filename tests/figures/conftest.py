from tests.measuring.conftest import abdomen, abdomen_plan  # noqa: F401
