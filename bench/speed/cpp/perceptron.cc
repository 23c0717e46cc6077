// The model of examples/cpp at any size, timed. Prints JSON as bench/workloads.py does.
//
//   perceptron WIDTH DEPTH BATCH STEPS stock|enable|account
//
// Tierline takes its options from the TIERLINE_* variables.

#include <tierline/torch.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/init.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <chrono>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <format>
#include <functional>
#include <print>
#include <string>
#include <string_view>
#include <vector>

namespace {

std::vector<std::size_t> weight_hashes(const torch::nn::Module& model) {
  std::vector<std::size_t> hashes;
  for (const torch::Tensor& weight : model.parameters()) {
    const std::string_view bytes(static_cast<const char*>(weight.const_data_ptr()),
                                 weight.nbytes());
    hashes.push_back(std::hash<std::string_view>()(bytes));
  }
  return hashes;
}

void train(int width, int depth, int batch, int steps, bool account) {
  torch::manual_seed(0);
  torch::nn::Sequential model;
  for (int layer = 0; layer < depth; ++layer) {
    const torch::nn::Linear linear(width, width);
    torch::nn::init::xavier_normal_(linear->weight);
    model->push_back(linear);
    model->push_back(torch::nn::Tanh());
  }
  torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-4));

  std::string marks;
  const auto mark = [&](std::string_view phase) {
    if (!account) return;
    marks += std::format(R"({}["{}", {}])", marks.empty() ? "" : ", ", phase, tierline::stats());
  };
  std::vector<double> seconds;
  std::vector<double> losses;
  for (int step = 0; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    const torch::Tensor inputs = torch::randn({batch, width});
    const torch::Tensor loss =
        torch::nn::functional::mse_loss(model->forward(inputs), inputs.sin());
    mark("forward");
    loss.backward();
    mark("backward");
    optimizer.step();
    optimizer.zero_grad();
    mark("update");
    losses.push_back(loss.item<double>());
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    seconds.push_back(taken.count());
  }
  std::println(R"({{"step_seconds": {}, "losses": {}, "weights": "{::x}", "marks": [{}]}})",
               seconds, losses, weight_hashes(*model), marks);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const std::string& mode = words.at(4);
    if (mode != "stock") tierline::enable();
    train(std::stoi(words[0]), std::stoi(words[1]), std::stoi(words[2]), std::stoi(words[3]),
          mode == "account");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "perceptron: %s\n", error.what());
    return 1;
  }
}
