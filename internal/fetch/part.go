package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"os"
)

// markEvery is the most that a killed download loses.
const markEvery = 256 << 10

// part is what has arrived of a download. With a path, it is also kept on disk.
//
// Nothing is synced, since most parts are deleted within seconds. Instead a mark beside the file vouches for its
// content, and a part that a power cut has damaged no longer matches its mark.
type part struct {
	mark
	hash       hash.Hash
	path       string
	data, note *os.File
	marked     int64
}

type mark struct {
	// Of is a hash of what identifies the download.
	Of string `json:"of"`
	// Version is the ETag or the date that the server gave, and Total the size, or -1.
	Version string `json:"version"`
	Total   int64  `json:"total"`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256"`
}

func markOf(path string) string { return path + ".mark" }

// DiscardPart deletes what a Download has kept at its Part.
func DiscardPart(path string) error { return errors.Join(remove(path), remove(markOf(path))) }

// openPart takes up what an earlier download of the same thing left at path, if that is sound.
func openPart(path, identity string) (p *part, err error) {
	of := sha256.Sum256([]byte(identity))
	p = &part{mark: mark{Of: hex.EncodeToString(of[:]), Total: -1}, hash: sha256.New(), path: path}
	if path == "" {
		return p, nil
	}
	if p.data, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	if p.note, err = os.OpenFile(markOf(path), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, errors.Join(err, p.discard())
	}
	var old mark
	if json.NewDecoder(io.LimitReader(p.note, 64<<10)).Decode(&old) == nil && old.Of == p.Of {
		if n, _ := io.Copy(p.hash, io.LimitReader(p.data, old.Size)); n == old.Size && p.sum() == old.SHA256 {
			p.mark, p.marked = old, old.Size
		} else {
			p.hash.Reset()
		}
	}
	if err := p.trim(); err != nil {
		return nil, errors.Join(err, p.discard())
	}
	return p, nil
}

func (p *part) sum() string { return hex.EncodeToString(p.hash.Sum(nil)) }

// trim cuts the file to what is vouched for. It leaves alone a file of the right size, since ext4 writes out early
// any file that was truncated to nothing.
func (p *part) trim() error {
	if p.data == nil {
		return nil
	}
	if info, err := p.data.Stat(); err != nil || info.Size() == p.Size {
		return err
	}
	return p.data.Truncate(p.Size)
}

func (p *part) reset() error {
	p.mark, p.marked = mark{Of: p.Of, Total: -1}, 0
	p.hash.Reset()
	return p.trim()
}

func (p *part) append(b []byte) error {
	if p.data != nil {
		if _, err := p.data.WriteAt(b, p.Size); err != nil {
			return err
		}
	}
	p.hash.Write(b)
	p.Size += int64(len(b))
	if p.Size-p.marked < markEvery {
		return nil
	}
	return p.save()
}

// save overwrites the mark in place. The decoder ignores what remains of a longer one.
func (p *part) save() error {
	if p.note == nil {
		return nil
	}
	p.SHA256, p.marked = p.sum(), p.Size
	text, err := json.Marshal(p.mark)
	if err == nil {
		_, err = p.note.WriteAt(text, 0)
	}
	return err
}

func (p *part) close() {
	p.data.Close()
	p.note.Close()
}

// keep leaves the part for a later download.
func (p *part) keep() error {
	if p.Size == 0 || p.save() != nil {
		return p.discard()
	}
	p.close()
	return nil
}

func (p *part) discard() error {
	if p.path == "" {
		return nil
	}
	p.close()
	return DiscardPart(p.path)
}

// publish gives the finished part its name.
func (p *part) publish(to string) error {
	err := p.data.Sync()
	if p.close(); err == nil {
		err = os.Rename(p.path, to)
	}
	return errors.Join(err, DiscardPart(p.path))
}
