"""What networks are built from and run with. It knows nothing of blurs, data or training."""

from cldps_lib.nn.augmentation import dihedral, recolour, undo_dihedral
from cldps_lib.nn.devices import (
    everyones,
    full_precision,
    gathered,
    join_group,
    mixed_precision,
    own,
    own_noise,
    pick_device,
    seeded,
    uploaded_once,
    uploaded_together,
)
from cldps_lib.nn.filters import (
    alike,
    downscale,
    inpainted,
    laplacian,
    overlap_add,
    pad_reflect,
    pad_to_multiple,
    per_picture,
    power,
    ramp_window,
    reflect,
    resize,
    sine_window,
)
from cldps_lib.nn.tiling import even_size, starts, tiled, tiles
from cldps_lib.nn.unet import Block, UNet, gated, inherit, voted, zeroed
