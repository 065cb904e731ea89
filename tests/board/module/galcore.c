// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Plays Vivante's kernel driver: it binds to the GPU of the device tree, and offers a node that opens. */
#include <linux/device.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/platform_device.h>

#define NODE MKDEV(199, 0)

static const struct file_operations operations = { .owner = THIS_MODULE };
static const struct of_device_id gpus[] = { { .compatible = "fsl,imx8-gpu-ss" }, {} };
static struct class gpu_class = { .name = "gpu_class" };

MODULE_DEVICE_TABLE(of, gpus);

static int add_node(struct platform_device *gpu)
{
	return PTR_ERR_OR_ZERO(device_create(&gpu_class, NULL, NODE, NULL, "galcore"));
}

static int remove_node(struct platform_device *gpu)
{
	device_destroy(&gpu_class, NODE);
	return 0;
}

static struct platform_driver driver = {
	.driver = { .name = "galcore", .of_match_table = gpus },
	.probe = add_node,
	.remove = remove_node,
};

/* On a board whose device tree has no GPU, nothing is bound and the node is made all the same. */
static bool has_no_gpu(void)
{
	return !of_find_node_by_path("/gpu");
}

static int __init start(void)
{
	int error = register_chrdev(MAJOR(NODE), "galcore", &operations) ?: class_register(&gpu_class);

	return error ?: has_no_gpu() ? add_node(NULL) : platform_driver_register(&driver);
}

static void __exit stop(void)
{
	if (has_no_gpu())
		remove_node(NULL);
	else
		platform_driver_unregister(&driver);
	class_unregister(&gpu_class);
	unregister_chrdev(MAJOR(NODE), "galcore");
}

module_init(start);
module_exit(stop);
MODULE_LICENSE("Dual MIT/GPL");
