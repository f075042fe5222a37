"""Decision knowledge and process rubrics, with the Markdown forms that people read and edit."""
