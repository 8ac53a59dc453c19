import pytest
import torch

from adefs_d2.modeling.products import inner_products


@pytest.mark.parametrize(("rows", "size", "columns"), [(1, 1, 1), (7, 3, 1), (300, 96, 40)])
def test_products_equal_the_matrix_product(rows, size, columns):
    torch.manual_seed(0)
    first, second = torch.randn(size, rows).T, torch.randn(columns, size)
    expected = first.double() @ second.double().T
    for matrix in (first, first.contiguous()):
        torch.testing.assert_close(inner_products(matrix, second), expected.float())
