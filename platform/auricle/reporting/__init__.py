"""Views of the records: MLflow, tables, figures and the report page."""
