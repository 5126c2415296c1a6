// For each line "ship COUNT", calls ship() that often, and prints the nanoseconds that it took.
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

struct Order {
	std::string customer = "a customer with a long name";
	std::vector<std::string> items = {"figs", "plums", "a basket for all of the fruit"};
};

extern "C" __attribute__((noipa)) void ship(const Order &order)
{
	asm volatile("" : : "r"(&order), "r"(__builtin_frame_address(0))); // it starts with a push
}

int main()
{
	Order order;
	std::string kind;

	for (long count; std::cin >> kind >> count;) {
		auto start = std::chrono::steady_clock::now();
		while (count--)
			ship(order);
		std::cout << (std::chrono::steady_clock::now() - start).count() << std::endl;
	}
}
