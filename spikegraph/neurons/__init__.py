"""The cell: its snnTorch neurons and equations, its description, and the table and integers derived from those."""
