"""What `normxcorr` and `xcorr` share: the transform, the reading of peaks, and the statuses."""
