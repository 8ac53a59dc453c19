import pytest
import torch

from adefs_d2.modeling.products import FrozenLinear, inner_products


@pytest.mark.parametrize(("rows", "size", "columns"), [(1, 1, 1), (7, 3, 1), (300, 96, 40)])
def test_products_equal_the_matrix_product(rows, size, columns):
    torch.manual_seed(0)
    first, layer = torch.randn(size, rows).T, FrozenLinear(size, columns)
    expected = first.double() @ layer.weight.double().T
    for matrix in (first, first.contiguous()):
        torch.testing.assert_close(inner_products(matrix, layer.weight), expected.float())
    torch.testing.assert_close(layer(first[None]), (expected + layer.bias).float()[None])
