from parity import Case, positive

# There is no complex128, and PyTorch's CPU has no narrow transforms. It refuses empty ones.
SKIP = "bfloat16 0-d"


def case(call, *inputs, skip=""):
    return Case(call, *inputs, skip=f"{SKIP} {skip}", tolerance=3)


def one_dimension(fw, x):
    spectrum = fw.fft.fft(x, norm="ortho")
    half = fw.fft.rfft(x)
    return spectrum, fw.fft.ifft(spectrum * spectrum), half, fw.fft.irfft(half * (1 + 2j))


def resized(fw, x):
    half = fw.fft.rfft(x, 12, dim=0, norm="forward")
    return half, fw.fft.irfft(half, 9, 0), fw.fft.irfft(half, 17, 0, "ortho"), fw.fft.ifft(x, 3)


def several(fw, x):
    f = fw.fft
    half = f.rfftn(x, (4, 7), (2, 0))
    inverses = f.irfftn(half), f.irfft2(half, (3, 5), norm="ortho"), f.ifftn(half), f.ifft2(half)
    return half, f.fft2(x), f.fftn(x, s=(-1, 2)), f.rfft2(x), inverses


def frequencies(fw, x):
    f = fw.fft
    return f.fftshift(x), f.ifftshift(x, 1), f.fftfreq(5, 0.1), f.fftfreq(4), f.rfftfreq(7)


def spectrogram(fw, x, window):
    spectra = fw.stft(x, 16, 3, 12, window, normalized=True, return_complex=True)
    plain = fw.stft(x[0], 8, center=False, onesided=False, return_complex=True)
    signal = fw.istft(spectra * 1j, 16, 3, 12, window, normalized=True, length=37)
    return spectra, plain, signal, fw.istft(plain, 8, center=False)


def hermitian(fw, x):
    fft, half = fw.fft, fw.fft.ihfft(x)
    planes = fft.ihfft2(x, norm="ortho"), fft.ihfftn(x, (3, 5), norm="forward")
    back = (
        fft.hfft(half),
        fft.hfft(half, 7, norm="forward"),
        fft.hfft2(half),
        fft.hfftn(half, (4, 5)),
    )
    return [fw.view_as_real(y.resolve_conj()) for y in (half, *planes)], back


CASES = {
    "kaiser_window": Case(
        lambda fw: [fw.kaiser_window(n, on, 4.5) for n in (0, 1, 8) for on in (False, True)]
    ),
    # One pass, several, large radices, a prime, and a prime part.
    **{f"length-{n}": case(one_dimension, (2, n)) for n in (2, 15, 360, 2048, 1029, 67, 134)},
    "many-lines": case(
        lambda fw, x: fw.fft.irfft2(fw.fft.rfft2(x, (20, 19)), (1, 23)), (3, 18, 17)
    ),
    "resized": case(resized, (10, 4)),
    "several": case(several, (5, 3, 6)),
    "frequencies": case(frequencies, (4, 5)),
    "spectrogram": case(spectrogram, (2, 40), positive((12,)), skip="int64 empty"),
    "hermitian": case(hermitian, (2, 4, 6), skip="int64 empty"),
}
