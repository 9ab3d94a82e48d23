"""Soft masks on the mean face, in canonical space: where tone is measured, and where each edit is allowed."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from racegan.models.edit import interpolate_ramp, make_identity_grid, resize_tensor, sample_bilinear
from racegan.models.fast import fields, topology
from racegan.models.fast.canonical import FRAME_EXTENT, TEXTURE_SIZE

HEAD_EXTENT = 2.8  # half-width of a square around the head and neck, in canonical space
REGIONS_SIZE = 128
RASTER_SIZE = 512


class Atlas(nn.Module):
    """The masks. `regions` spans `HEAD_EXTENT`, and the others span `FRAME_EXTENT`."""

    regions: Tensor  # (1, 2, REGIONS_SIZE, REGIONS_SIZE): where shading may change; the cheeks
    cheeks: Tensor  # (1, 1, TEXTURE_SIZE, TEXTURE_SIZE): where tone is measured
    face: Tensor  # (1, 1, TEXTURE_SIZE, TEXTURE_SIZE): inside the face outline
    features: Tensor  # (1, 1, FIELD_SIZE, FIELD_SIZE): eyes, nose and lips, where fields are not blurred
    movable: Tensor  # (1, 1, FIELD_SIZE, FIELD_SIZE): where shape may change

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("regions", torch.zeros(1, 2, REGIONS_SIZE, REGIONS_SIZE))
        self.register_buffer("cheeks", torch.zeros(1, 1, TEXTURE_SIZE, TEXTURE_SIZE))
        self.register_buffer("face", torch.zeros(1, 1, TEXTURE_SIZE, TEXTURE_SIZE))
        self.register_buffer("features", torch.zeros(1, 1, fields.FIELD_SIZE, fields.FIELD_SIZE))
        self.register_buffer("movable", torch.zeros(1, 1, fields.FIELD_SIZE, fields.FIELD_SIZE))

    def compute_masks(self, mean_mesh: Tensor) -> None:
        """Compute all masks from `mean_mesh` `(POINT_COUNT, 3)`."""
        x, y = (make_identity_grid(RASTER_SIZE, RASTER_SIZE, mean_mesh.device) * HEAD_EXTENT).split(1, 1)
        x = x.abs()
        face_distance = _compute_signed_distance(mean_mesh, topology.OUTLINE)
        left_eye_distance, right_eye_distance, lip_distance = (
            _compute_signed_distance(mean_mesh, upper_edge + lower_edge[::-1])
            for upper_edge, lower_edge in (topology.LEFT_EYE, topology.RIGHT_EYE, topology.LIPS)
        )
        eye_distance = torch.maximum(left_eye_distance, right_eye_distance)
        eye_y = mean_mesh[topology.LEFT_EYE[0][0], 1]
        nose_y = mean_mesh[topology.NOSE_TIP, 1]
        top_y = mean_mesh[:, 1].min()

        # Shading stops at the brows. Above them the domains differ in hairstyle, which would appear as a stain.
        shading = interpolate_ramp(face_distance, 0, 0.22) * interpolate_ramp(y, eye_y - 0.45, eye_y - 0.22)
        cheeks = interpolate_ramp(face_distance, 0.1, 0.2) * interpolate_ramp(eye_distance, -0.1, -0.18)
        cheeks = cheeks * interpolate_ramp(y, eye_y, eye_y + 0.1) * interpolate_ramp(y, nose_y + 0.25, nose_y + 0.1)
        cheeks = cheeks * interpolate_ramp(x, 0.15, 0.3)
        eyes = interpolate_ramp(eye_distance, -0.2, -0.09) * interpolate_ramp(x, 0.05, 0.17)
        nose = interpolate_ramp(x, 0.34, 0.22) * interpolate_ramp(y, eye_y + 0.1, eye_y + 0.25)
        nose = nose * interpolate_ramp(y, nose_y + 0.35, nose_y + 0.25)
        lips = interpolate_ramp(lip_distance, -0.16, -0.06)
        movable = interpolate_ramp(face_distance, -0.25, 0.05) * interpolate_ramp(y, top_y, eye_y - 0.3)

        self.regions = resize_tensor(torch.cat([shading, cheeks], 1), (REGIONS_SIZE, REGIONS_SIZE))
        self.cheeks = _crop_to_frame(cheeks, TEXTURE_SIZE)
        self.face = _crop_to_frame(interpolate_ramp(face_distance, 0, 0.1), TEXTURE_SIZE)
        self.features = _crop_to_frame(torch.stack([eyes, nose, lips]).amax(0), fields.FIELD_SIZE)
        self.movable = _crop_to_frame(movable, fields.FIELD_SIZE)


def _crop_to_frame(mask: Tensor, size: int) -> Tensor:
    return sample_bilinear(mask, make_identity_grid(size, size, mask.device) * FRAME_EXTENT / HEAD_EXTENT)


def _compute_signed_distance(mean_mesh: Tensor, polygon: tuple[int, ...]) -> Tensor:
    """Return the distance `(1, 1, RASTER_SIZE, RASTER_SIZE)` to a polygon of mesh points, positive inside."""
    # Imported here, since only training needs it. OpenCV's distance transform is not deterministic in its last bit.
    from scipy.ndimage import distance_transform_edt

    vertices = (mean_mesh[list(polygon), :2].cpu().numpy() / HEAD_EXTENT + 1) * RASTER_SIZE / 2 - 0.5
    mask = cv2.fillPoly(np.zeros((RASTER_SIZE, RASTER_SIZE), np.uint8), [vertices.round().astype(np.int32)], (1,))
    pixel_distance = distance_transform_edt(mask) - distance_transform_edt(1 - mask)
    return torch.tensor(pixel_distance * 2 * HEAD_EXTENT / RASTER_SIZE).to(mean_mesh)[None, None]
