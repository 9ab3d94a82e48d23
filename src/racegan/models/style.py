"""The style extractor of the RaceGAN paper's section IV-B."""

import torch
from torch import Tensor, nn

LATENT_SIZE = 16


class StyleExtractor(nn.Module):
    """s = E_c(z): an MLP with four shared layers, followed by three layers for each domain."""

    def __init__(self, domain_count: int, width: int, style_size: int) -> None:
        super().__init__()
        self.shared = nn.Sequential(*_make_hidden_layers(LATENT_SIZE, width, 4))
        self.branches = nn.ModuleList(
            nn.Sequential(*_make_hidden_layers(width, width, 2), nn.Linear(width, style_size))
            for _ in range(domain_count)
        )

    def forward(self, latent: Tensor, domain: Tensor) -> Tensor:
        """Map `latent` `(N, LATENT_SIZE)` and the indices `domain` `(N,)` to style codes `(N, style_size)`."""
        hidden = self.shared(latent)
        styles = torch.stack([branch(hidden) for branch in self.branches], 1)
        return styles.gather(1, domain[:, None, None].expand(-1, 1, styles.shape[2]))[:, 0]


def _make_hidden_layers(in_features: int, width: int, depth: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for index in range(depth):
        layers += [nn.Linear(width if index else in_features, width), nn.ReLU()]
    return layers
