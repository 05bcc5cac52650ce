package conformance

import "github.com/archhost/archhost/abi"

// buildLargeSparseAttention has the head counts and dimensions at which devices select other kernels than for buildSparseAttention.
func buildLargeSparseAttention(b *builder) {
	tolerance := b.getAttentionTolerance()
	b.attendSelection(b.selectBlocks(2, 2, 4, 256, false), 8, 1, 256).output("few of many blocks", tolerance)

	latent := b.input(1, 320).store(abi.Keys, 0)
	b.query(40, 320).with(abi.OpSparseAttention, abi.Attrs{Count: 288, Scale: 0.05}, latent, latent, b.selectBlocks(17, 2, 64, 64, true)).
		output("latent heads", tolerance)
	b.attendCompressed(b.input(1, 384).storeBlocks(16), 32, 5).output("compressed latent heads", tolerance)
}
