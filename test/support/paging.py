"""Paged caches for tests. All that no sequence uses holds NaN, or a page number outside the cache."""

import numpy as np

UNUSED = 2**31 - 1


def paged(k, v, lengths, page_size, seed=0, spare=1):
    """The arguments of `attention_paged` after q, from k and v of [batch, heads, length, dim].

    If v is a view of k, so are its pages.
    """
    batch, heads, keys, _ = k.shape
    width = -(-keys // page_size)
    count = batch * width + spare
    table = np.random.default_rng(seed).permutation(count)[spare:].astype(np.int32).reshape(batch, width)
    lengths = np.broadcast_to(lengths, batch).astype(np.int32)
    table[np.arange(width) * page_size >= lengths[:, None]] = UNUSED

    def pages_of(x):
        pages = np.full((count, page_size, heads, x.shape[3]), np.nan, x.dtype)
        for sequence, length in enumerate(lengths):
            entries, slots = np.divmod(np.arange(length), page_size)
            pages[table[sequence, entries], slots] = x[sequence, :, :length].swapaxes(0, 1)
        return pages

    k_pages = pages_of(k)
    return k_pages, k_pages[..., : v.shape[3]] if np.may_share_memory(k, v) else pages_of(v), table, lengths
