// Trains a deep perceptron with libtorch, inside a budget if one is given:
//
//   train        as libtorch alone would
//   train 600M   the same losses, in 600 MiB

#include <tierline/torch.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/init.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <cstdio>
#include <exception>

namespace {

constexpr int kLayers = 40;
constexpr int kWidth = 1024;
constexpr int kBatch = 64;
constexpr int kSteps = 4;

void train() {
  torch::manual_seed(0);
  torch::nn::Sequential model;
  for (int layer = 0; layer < kLayers; ++layer) {
    const torch::nn::Linear linear(kWidth, kWidth);
    torch::nn::init::xavier_normal_(linear->weight);
    model->push_back(linear);
    model->push_back(torch::nn::Tanh());
  }
  torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-4));

  const torch::Tensor inputs = torch::randn({kBatch, kWidth});
  const torch::Tensor targets = inputs.sin();
  for (int step = 1; step <= kSteps; ++step) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::nn::functional::mse_loss(model->forward(inputs), targets);
    loss.backward();
    optimizer.step();
    std::printf("step %d loss %.9g\n", step, loss.item<double>());
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const bool budgeted = argc > 1;
    if (budgeted) tierline::enable({.ram = tierline::Bytes::parse(argv[1])});
    train();
    if (budgeted) std::printf("%s\n", tierline::stats().c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
