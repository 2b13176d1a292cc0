// SPDX-License-Identifier: GPL-2.0 OR Apache-2.0
// Built twice: as lab_base, and with TOP as lab_hello, which needs lab_base, the host's own crc-itu-t and some firmware.
#include <linux/crc-itu-t.h>
#include <linux/device.h>
#include <linux/firmware.h>
#include <linux/module.h>

MODULE_LICENSE("GPL");
MODULE_VERSION(RELEASE);

int lab_base(void);

#ifndef TOP
int lab_base(void) { return 0; }
EXPORT_SYMBOL(lab_base);
#else
static char *greeting = "none";
module_param(greeting, charp, 0444);
static char firmware[32];
module_param_string(firmware, firmware, sizeof(firmware), 0444);

static int __init start(void)
{
	const struct firmware *found;
	struct device *device = root_device_register("lab_hello");

	if (IS_ERR(device))
		return PTR_ERR(device);
	if (!request_firmware_direct(&found, "lab/hello.bin", device)) {
		memcpy(firmware, found->data, min(found->size, sizeof(firmware) - 1));
		release_firmware(found);
	}
	root_device_unregister(device);
	return lab_base() + crc_itu_t(0, NULL, 0);
}

static void __exit stop(void) {}

module_init(start);
module_exit(stop);
#endif
