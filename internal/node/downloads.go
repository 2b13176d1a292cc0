package node

// Downloads says where the programs come from that the image lacks, or holds at another version.
type Downloads struct{}

// Equal reports whether both hold the same values.
func (d Downloads) Equal(o Downloads) bool { return d == o }
