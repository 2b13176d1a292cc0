package layer

import (
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// writeBackEvery is how much of a large file is written between two requests.
	writeBackEvery = 4 << 20
	// writeBackLeast leaves small files to the sync at the end, which writes them together.
	writeBackLeast = 64 << 10
)

// writeBack has the disk write files while their archive is still being read. Left to itself the kernel would begin only
// at the final sync, with the processors idle.
type writeBack struct {
	io.Reader
	files   chan string
	running sync.WaitGroup
	// current is the file that is being written, and pending what it has been given since the last request.
	current string
	pending int
}

func newWriteBack(archive io.Reader) *writeBack {
	w := &writeBack{Reader: archive, files: make(chan string, 64)}
	w.running.Go(func() {
		for name := range w.files {
			if fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NOATIME|unix.O_CLOEXEC, 0); err == nil {
				_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // The final sync reports any failure.
				unix.Close(fd)
			}
		}
	})
	return w
}

func (w *writeBack) Read(b []byte) (int, error) {
	if w.pending >= writeBackEvery {
		w.request()
	}
	n, err := w.Reader.Read(b)
	w.pending += n
	return n, err
}

// request never waits: if the disk is that far behind, it has enough to do.
func (w *writeBack) request() {
	if w.pending = 0; w.current != "" {
		select {
		case w.files <- w.current:
		default:
		}
	}
}

// next says that the file so far is whole, and names the regular file that follows, if one does.
func (w *writeBack) next(name string, size int64) {
	if w.request(); size < writeBackLeast {
		name = ""
	}
	w.current = name
}

func (w *writeBack) close() {
	close(w.files)
	w.running.Wait()
}
