"""What notebooks show and move."""

from cldps_lib.workbook.book import RESULTS, Workbook
