"""The Ascend 950's dialect of TileLang, and the names of its passes."""
